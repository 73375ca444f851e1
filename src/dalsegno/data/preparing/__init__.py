"""`dalsegno prepare`: from recordings as they come to even clips with a manifest."""
