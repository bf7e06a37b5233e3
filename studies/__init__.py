"""The study files that ship with npopt."""
