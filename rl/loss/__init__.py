"""The objectives, as pure tensor maths."""
