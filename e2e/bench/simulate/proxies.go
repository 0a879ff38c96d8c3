package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"example.com/bootstrap/bootstrap"
)

// startOver spreads the proxies' timers, as those of real nodes are.
const startOver = 20 * time.Second

// runProxies runs the product's own code, each instance with a port and a state file of its own. They log to the
// standard error, where the benchmark counts the API servers that they have found ready.
func runProxies(ctx context.Context, n int, fail func(error)) error {
	text, err := os.ReadFile("/var/lib/bootstrap/proxy/config.json")
	if err != nil {
		return err
	}
	var config map[string]any
	if err := json.Unmarshal(text, &config); err != nil {
		return err
	}
	config["listen"] = []string{"127.0.0.1:0"}
	if text, err = json.Marshal(config); err != nil {
		return err
	}
	dir, err := os.MkdirTemp("/run", "proxies")
	if err != nil {
		return err
	}
	path := filepath.Join(dir, "config.json")
	if err := os.WriteFile(path, text, 0o644); err != nil {
		return err
	}
	log, next := slog.New(slog.NewTextHandler(os.Stderr, nil)), time.NewTicker(startOver/time.Duration(n))
	defer next.Stop()
	for i := range n {
		go func() {
			fail(bootstrap.Proxy(ctx, bootstrap.ProxyOptions{ConfigPath: path, StatePath: filepath.Join(dir, fmt.Sprint(i)), Log: log}))
		}()
		<-next.C
	}
	return nil
}
