//go:build e2e && full

package e2e

// full adds the longer parts to scenarios that share one cluster with the core ones.
const full = true
