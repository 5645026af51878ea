"""The model file format (docs/saving.md). Later releases must read all its versions."""
