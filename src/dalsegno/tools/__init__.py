"""Tools that work on a run from outside: inspecting, forking, importing and verifying."""
