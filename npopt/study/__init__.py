"""One study, from its settings to its verdict."""
