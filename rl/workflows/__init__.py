"""One job for each command that starts roles, with the roles that it needs."""
