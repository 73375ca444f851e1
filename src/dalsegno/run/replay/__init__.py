"""The part of `dalsegno replay` that works inside the replayed script: it examines one step, and runs it again."""
