"""The course's machinery: notebooks, their figures and the nbval plug-in."""
