package main

// commands lists every command in the order of the help text.
func commands() []command {
	return []command{
		initCommand(),
		checkCommand(),
		masterCommand(),
		etcdCommand(),
		workerCommand(),
		statusCommand(),
		doctorCommand(),
		kubeconfigCommand(),
		etcdctlEnvCommand(),
		tokenCreateCommand(),
		tokenListCommand(),
		tokenRevokeCommand(),
		nodeRemoveCommand(),
		resetCommand(),
		renderCommand(),
		certsCheckCommand(),
		certsIssueCommand(),
		importCommand(),
		adoptCommand(),
		tlsMigrateCommand(),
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
