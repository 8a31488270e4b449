"""The data that passes between the compiler's stages: frozen dataclasses and their printers."""
