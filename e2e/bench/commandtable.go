package main

// timedCommand is one line of the part "commands".
type timedCommand struct {
	// name is the command, and args is shell text with its arguments. before is shell text that is not timed.
	name, args, before string
	// input says what grows. A command without one is timed only once.
	input string
	// onHost says that the command needs the host, and not only files.
	onHost bool
	// reports says that exit code 1 is a result, and no failure.
	reports bool
	// slow is for a command that waits for the cluster, and is not repeated.
	slow bool
}

// The inputs, at the usual size. commands.bash makes them.
const (
	bigFile   = "cluster file"
	bigSetup  = "hosts' files"
	bigState  = "cluster"
	inputsKey = `At 1x, the cluster file has 3 masters, 5 SANs, 3 pools, 5 files and 50 add-on objects. Each of 3 hosts' files are a unit, a script of 100 lines and 25 other files.
The cluster has those pools, files and objects, 10 tokens of which 5 are revoked, 10 kubeconfigs and 3 backups.`
)

func timedCommands() []timedCommand {
	const (
		render = "-f offline/cluster.yaml --out out "
		backup = `latest --recovery-key "$(ls -t keys/* | head -1)"`
	)
	return []timedCommand{
		{name: "version"},
		{name: "completion", args: "bash"},
		{name: "config schema"},
		{name: "init", args: "--masters 10.1.0.1,10.1.0.2,10.1.0.3 --dir out"},
		{name: "init", args: "-f offline/cluster.yaml --dir out", input: bigFile},
		{name: "check", args: "-f offline/cluster.yaml", input: bigFile},
		{name: "render", args: render + "--role master --id 1 --format systemd", input: bigFile},
		{name: "render", args: render + "--role etcd --id 1 --format compose", input: bigFile},
		{name: "render", args: render + "--role worker --format cloud-init --new-token", input: bigFile},
		{name: "certs issue", args: "--client other --secrets offline/secrets.yaml --out out", input: bigFile},
		{name: "certs check", args: "--ca ca.crt --cert member.pem --key member.pem", before: "cp /etc/bootstrap/pki/etcd/{ca.crt,member.pem} ."},
		{name: "import", args: "--etcd-version 3.5.24 hosts/*", input: bigSetup},

		{name: "etcdctl-env", input: bigState, onHost: true},
		{name: "config get", input: bigState, onHost: true},
		{name: "status", input: bigState, onHost: true},
		{name: "status", args: "--kubeconfig user.conf", input: bigState, onHost: true},
		{name: "doctor", input: bigState, onHost: true, reports: true},
		{name: "doctor", args: "--report ./out", input: bigState, onHost: true, reports: true, slow: true},
		{name: "certs check", input: bigState, onHost: true},
		{name: "master", input: bigState, onHost: true, slow: true},
		{name: "apply", args: "-f cluster.yaml", input: bigState, onHost: true, slow: true},
		{name: "bundle load", args: ownBundle, onHost: true, slow: true},
		{name: "token create", input: bigState, onHost: true},
		{name: "token list", input: bigState, onHost: true},
		{name: "token revoke", args: "--token-file last.token", before: "bootstrap token create >last.token", input: bigState, onHost: true},
		{name: "kubeconfig", args: "--user $run", input: bigState, onHost: true},
		{name: "kubeconfig list", input: bigState, onHost: true},
		{name: "snapshot save", input: bigState, onHost: true},
		{name: "snapshot list", input: bigState, onHost: true},
		{name: "snapshot verify", args: backup, input: bigState, onHost: true},
		{name: "snapshot unpack", args: backup + " --dir ./out", input: bigState, onHost: true},
		{name: "snapshot lost", input: bigState, onHost: true},
		{name: "snapshot replace-key", args: "--out ./keys/$run --yes", input: bigState, onHost: true, slow: true},
		{name: "kubeconfig revoke", args: "$run", before: "bootstrap kubeconfig --user $run >/dev/null", input: bigState, onHost: true, slow: true},
	}
}

// timedElsewhere names the part or the scenario that times each of the other commands.
func timedElsewhere() map[string]string {
	return map[string]string{
		"etcd":             "etcd",
		"worker":           "worker",
		"snapshot restore": "restore",
		"bundle create":    "bundle",
		"bundle verify":    "bundle",
		"node reboot":      "TestReboot",
		"node remove":      "TestPools",
		"reset":            "TestWorkers",
		"certs renew":      "TestMasters",
		"certs rotate-ca":  "TestStolenMaster",
		"adopt":            "TestAdopt",
		"tls migrate":      "TestMigrate",
	}
}
