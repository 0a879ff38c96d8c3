// Command release builds everything that a release ships. `make release` runs it in the checkout.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/pflag"
)

// platform is a system and an architecture, as Go names them.
type platform struct{ os, arch string }

func (p platform) String() string { return p.os + "-" + p.arch }

func main() {
	version := pflag.String("version", "dev", "the `VERSION` to stamp, which also tags the images")
	out := pflag.String("out", "dist", "the `DIR` to replace with the release")
	pflag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	platforms, err := choose(*version, pflag.Args())
	if err == nil {
		err = release(ctx, *version, *out, platforms)
	}
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

var imageTag = regexp.MustCompile(`^\w[\w.-]{0,127}$`)

// choose checks the command line, and returns the platforms that it names, or else all of them.
func choose(version string, names []string) ([]platform, error) {
	known := []string{"linux/amd64", "linux/arm64", "darwin/amd64", "darwin/arm64"}
	var errs []error
	if !imageTag.MatchString(version) {
		errs = append(errs, fmt.Errorf("the version %q can't tag an image: use letters, digits and _.-", version))
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			errs = append(errs, fmt.Errorf("%q is not one of %s", name, strings.Join(known, ", ")))
		}
	}
	var platforms []platform
	for _, name := range known {
		if system, arch, _ := strings.Cut(name, "/"); len(names) == 0 || slices.Contains(names, name) {
			platforms = append(platforms, platform{system, arch})
		}
	}
	return platforms, errors.Join(errs...)
}
