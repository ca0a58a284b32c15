"""The bundled layouts."""
