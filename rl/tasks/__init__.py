"""What the model is asked to do: the task protocol, kernel problems and their prompts."""
