package main

// commands lists every command in the order of the help text.
func commands() []command {
	return []command{
		initCommand(),
		checkCommand(),
		masterCommand(),
		etcdCommand(),
		workerCommand(),
		importCommand(),
		versionCommand(),
		bundleCreateCommand(),
		bundleVerifyCommand(),
		bundleLoadCommand(),
		agentCommand(),
		proxyCommand(),
		netCommand(),
		bootCommand(),
		etcdStartCommand(),
		hostExecCommand(),
	}
}
