"""The checks of `dalsegno doctor`. They must work where torch or another package fails to import."""
