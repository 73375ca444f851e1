# The site's sidebar, as the groups of pages below each page. A page that is missing here fails the build.
README:
  Tutorials:
    - docs/tutorials/voice
    - docs/tutorials/loop
  How to:
    - docs/how-to/lora
    - docs/how-to/stream-data
    - docs/how-to/spot-machines
    - docs/how-to/debug-a-nan
    - docs/how-to/write-a-recipe
    - docs/how-to/from-lightning
    - docs/how-to/from-hugging-face
    - docs/how-to/from-hydra
  Using the library:
    - docs/loop
    - docs/logging
    - docs/configs
    - docs/audio
    - docs/text
    - docs/ops
    - docs/weights
    - docs/migration
  Data:
    - docs/data
    - docs/corpora
    - docs/alignment
    - docs/listening
    - docs/review
    - docs/streams
  Recipes:
    - docs/commands
    - docs/vits
    - docs/vocoder
    - docs/tts
    - docs/codec
    - docs/voice
    - docs/motion
    - docs/quality
    - docs/recipes
  Looking after a run:
    - docs/report
    - docs/guarantees
    - docs/replay
    - docs/gpu
    - docs/mirror
  Where it runs:
    - docs/platforms
    - docs/gpu
    - docs/scaling
    - docs/notebooks
    - docs/windows
  Reference:
    - docs/reference/commands
    - docs/reference/keys
    - docs/reference/index
    - docs/glossary
    - docs/formats
    - docs/figures
    - docs/platforms
  Examples:
    - examples/**
  The project:
    - CHANGELOG
    - CONTRIBUTING
    - docs/test-data
docs/reference/index:
  Python:
    - run
    - checkpoints
    - logging
    - configs
    - audio
    - data
    - text
    - motion
    - nn
    - ops
    - plot
    - models
    - recipes
