"""The digit-rotation experiment and its shifts."""
