package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	core "k8s.io/client-go/kubernetes/typed/core/v1"

	"example.com/bootstrap/e2e/lab"
)

const (
	restoreRow = "Restore, until the API serves"
	// restoreRounds is how often one cluster is restored. etcd's elections take a random time.
	restoreRounds = 3
)

// restores takes a cluster back to a snapshot, and returns when its API servers and controllers work again.
func (b *bench) restores(ctx context.Context, c *built) error {
	ctx, cancel := context.WithTimeout(ctx, trialBound)
	defer cancel()
	var servers []core.CoreV1Interface
	for _, h := range c.lab.Hosts(lab.Master) {
		api, err := adminOf(ctx, c.lab, h)
		if err != nil {
			return err
		}
		servers = append(servers, api)
	}
	for round := range restoreRounds {
		restore, err := prepareRestore(ctx, c)
		if err != nil {
			return err
		}
		later := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("after-snapshot-", round)}}
		if err := create(ctx, servers[0].ConfigMaps(metav1.NamespaceDefault).Create, later); err != nil {
			return err
		}
		t, err := b.clock(ctx, c.lab, restore, func(ctx context.Context, _ *trial) error { return createAgain(ctx, servers, later) })
		if err := b.record(restoreRow, c.side.name(), t, err); err != nil {
			return err
		}
		for _, api := range servers {
			if err := until(ctx, "every API server", pollEvery, func() error { return api.RESTClient().Get().AbsPath("/readyz").Do(ctx).Error() }); err != nil {
				return err
			}
		}
	}
	// The new controller managers may wait for the snapshot's lease to expire.
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "restored"}}
	if err := create(ctx, servers[0].Namespaces().Create, namespace); err != nil {
		return err
	}
	return until(ctx, "the controllers", pollEvery, func() error {
		_, err := servers[0].ServiceAccounts(namespace.Name).Get(ctx, "default", metav1.GetOptions{})
		return errors.Join(err, c.probe.nodesReady(ctx))
	})
}

// createAgain returns when one of the API servers has created an object that existed before the restore.
func createAgain(ctx context.Context, servers []core.CoreV1Interface, object *corev1.ConfigMap) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	done := make(chan error, len(servers))
	for _, api := range servers {
		go func() {
			done <- until(ctx, "the restored state", pollEvery/2, func() error {
				_, err := api.ConfigMaps(metav1.NamespaceDefault).Create(ctx, object, metav1.CreateOptions{})
				return err
			})
		}()
	}
	return <-done
}

// prepareRestore puts a snapshot on every master, and returns the work of restoring it.
func prepareRestore(ctx context.Context, c *built) (func(context.Context, *trial) error, error) {
	masters := c.lab.Hosts(lab.Master)
	first := masters[0]
	m, isManual := c.side.(*manual)
	if !isManual {
		path, err := saveSnapshot(ctx, first)
		return func(ctx context.Context, t *trial) error {
			return t.step(first.Name, "snapshot restore", func() error {
				_, err := first.Run(ctx, "bootstrap", "snapshot", "restore", filepath.Base(path), "--yes")
				return err
			})
		}, err
	}
	ca, cert, key := m.etcdFiles()
	if _, err := m.call(ctx, new(trial), first, "", "save", ca, cert, key, stockSnapshot); err != nil {
		return nil, err
	}
	data, err := first.ReadFile(ctx, stockSnapshot)
	for _, h := range masters[1:] {
		if err == nil {
			err = h.WriteFile(ctx, stockSnapshot, data, 0o600)
		}
	}
	return func(ctx context.Context, t *trial) error {
		// No restored member may start while any host runs an API server from before.
		for _, args := range [][]string{{"stop_and_restore", stockSnapshot, rand.Text()}, {"start_servers"}} {
			if err := m.onAll(ctx, t, masters, "", args...); err != nil {
				return err
			}
		}
		return nil
	}, errors.Join(err, shareEtcdutl(ctx, c.lab))
}
