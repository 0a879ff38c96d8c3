// Command bootstrap builds and looks after highly available Kubernetes on external etcd.
package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"

	// It must be set up before the libraries initialize.
	_ "example.com/bootstrap/bootstrap/early"
)

// version is stamped by the build.
var version = "dev"

func main() {
	// A lost terminal or a closed pipe must not kill a change half way.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-signals
		signal.Stop(signals)
		cancel(errors.New("interrupted"))
	}()
	os.Exit(run(ctx, os.Args[1:], world{os.Stdin, os.Stdout, os.Stderr, os.LookupEnv}))
}
