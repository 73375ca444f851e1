"""Complete models that are trained and used from the command line."""

__all__: list[str] = []
