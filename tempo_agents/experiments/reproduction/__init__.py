"""The paper's tables: their cells, running those, and our figures beside the paper's."""
