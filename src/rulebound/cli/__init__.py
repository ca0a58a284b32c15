"""The command: one thin module per subcommand. None imports torch until it runs."""
