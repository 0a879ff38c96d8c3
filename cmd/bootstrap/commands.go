package main

// commands lists every command in the order of the help text.
func commands() []command {
	return []command{
		versionCommand(),
	}
}
