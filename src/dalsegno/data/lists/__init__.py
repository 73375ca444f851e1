"""The layouts that data sets come in. `dalsegno.data.reading` chooses among them."""
