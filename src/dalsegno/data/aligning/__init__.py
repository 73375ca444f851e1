"""Finding the sentences of a text, or of subtitles, in a long recording."""
