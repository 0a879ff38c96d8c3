// Package early sets the process up before the large libraries initialize, which is most of a short command's work.
// The program imports it for that effect. It must import little itself, or its turn would come after theirs.
package early

import (
	"os"
	"runtime"
	"runtime/debug"
	"syscall"

	"example.com/bootstrap/bootstrap/atomicfile"
)

// installed is state.Binary, whose package would initialize first.
const installed = "/usr/local/bin/bootstrap"

// profile is how one kind of process runs. GOGC and GOMAXPROCS in the environment take precedence.
type profile struct {
	// firstGC is the GOGC until the first collection, which starts at 4 MB for each 100. laterGC follows it.
	firstGC, laterGC int
	// threads is the GOMAXPROCS. Zero keeps the default.
	threads int
	// program is where a process in a container sees the host's installed binary.
	program string
}

// profileOf takes a command line. Initialization allocates about 10 MB, and keeps half of it, so a short command
// never collects. A daemon allocates little, so it can afford to collect often.
func profileOf(args []string) profile {
	daemon := func(threads int, program string) profile { return profile{100, 15, threads, program} }
	if len(args) > 1 {
		switch args[1] {
		case "agent":
			return daemon(0, "/proc/1/root"+installed)
		case "net":
			return daemon(0, "/host"+installed)
		case "proxy":
			return daemon(1, installed)
		case "upkeep":
			return daemon(1, "")
		}
	}
	return profile{firstGC: 600, laterGC: 100}
}

func init() {
	p := profileOf(os.Args)
	if isOtherCopy("/proc/self/exe", p.program) {
		// A host's processes then share the pages of one file. If the host forbids that, this copy works as well.
		_ = syscall.Exec(p.program, os.Args, os.Environ())
	}
	if p.threads > 0 && os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(p.threads)
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(p.firstGC)
		runtime.AddCleanup(new(*byte), func(percent int) { debug.SetGCPercent(percent) }, p.laterGC)
	}
}

// isOtherCopy reports whether other is a second file with exactly the content of self.
func isOtherCopy(self, other string) bool {
	info, err := os.Stat(other)
	if err != nil || !info.Mode().IsRegular() {
		return false
	}
	if own, err := os.Stat(self); err != nil || os.SameFile(own, info) {
		return false
	}
	same, _ := atomicfile.SameContent(self, other) // A file that can't be read is no copy.
	return same
}
