"""Pages to look at and listen to. Each is one HTML file that needs no network."""
