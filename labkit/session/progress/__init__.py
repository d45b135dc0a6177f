"""Read a student's saved notebook, for them and for the grader. Nothing here imports torch or nbformat."""
