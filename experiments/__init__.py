"""The bundled study files."""
