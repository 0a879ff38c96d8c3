package backup

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"example.com/bootstrap/bootstrap/atomicfile"
	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/driver/etcd/snapshot/snapshottest"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// under returns a master of the same cluster and bucket with other secrets, and an empty folder.
func under(t *testing.T, self state.Self, s *pki.Secrets) state.Self {
	self.Root, self.Secrets, self.Config.Secrets = state.Root(t.TempDir()), s, string(must(s.Marshal()))
	self.Config.Generation++
	return self
}

func trustingBoth(t *testing.T, self state.Self) state.Self {
	return under(t, self, must(self.Secrets.Rotating(must(self.Secrets.NextKeys(pki.Keys{}, pki.AllParts(), "test", self.Cluster.PKI, time.Now())))))
}

func afterRotation(t *testing.T, self state.Self) state.Self {
	return under(t, self, trustingBoth(t, self).Secrets.At(pki.Reissue).At(pki.ServeNew).At(pki.DropOld).At(pki.NotRotating))
}

func withNewRecoveryKey(t *testing.T, self state.Self) (state.Self, string) {
	text, recipient, err := NewRecoveryKey()
	s := *self.Secrets
	s.FormerRecipients, s.RecoveryRecipient = append(s.FormerRecipients, s.RecoveryRecipient), must(recipient, err)
	return under(t, self, &s), string(text)
}

// plant uploads a backup and prunes nothing.
func plant(t *testing.T, self state.Self, revision int) Entry {
	e := backUp(t, self, revision, time.Now())
	must(0, must(StoreOf(self)).send(t.Context(), self, e))
	return e
}

func noting(t *testing.T, said *strings.Builder) context.Context {
	return plan.WithReporter(t.Context(), func(e plan.Event) { said.WriteString(e.Message + "\n") })
}

// unpacked does what the command does away from the cluster. It returns the secrets, and all that was said.
func unpacked(t *testing.T, self state.Self, word, from, keys string) (secrets, output string) {
	var (
		said strings.Builder
		k    Keyring
	)
	ctx, key := noting(t, &said), must(ParseRecoveryKey([]byte(keys)))
	catalog := must(must(StoreOf(self)).Catalog(ctx, key))
	opened, err := catalog.Open(ctx, state.Self{}, word, key, t.TempDir())
	if err == nil {
		k, err = catalog.SecretsFor(ctx, state.Self{}, opened, from, key, t.TempDir())
	}
	if err != nil {
		return "", fmt.Sprint(err, "; ", fault.Hint(err))
	}
	return string(k.File), said.String()
}

func TestAnEarlierBackupIsUnpackedWithTheNewestSecrets(t *testing.T) {
	old, oldKey := master(t)
	withBucket(t, old)
	old = under(t, old, old.Secrets)
	before := plant(t, old, 3)
	want := func(what, word, from, keys string, self state.Self, says string) {
		t.Helper()
		secrets, said := unpacked(t, old, word, from, keys)
		if wantText(t, what, said, says); secrets != self.Config.Secrets {
			t.Errorf("%s: the wrong secrets: %s", what, said)
		}
	}
	want("no rotation", before.Name, "", oldKey, old, "these are the old keys")
	rekeyed, newKey := withNewRecoveryKey(t, old)
	both := oldKey + "\n" + newKey
	want("the later backups were deleted", before.Name, "", both, state.Self{}, "only the old keys or forged ones are left")
	halfway := trustingBoth(t, rekeyed)
	plant(t, halfway, 4)
	want("halfway", before.Name, "", both, halfway, "still trust the old keys")
	present := under(t, halfway, halfway.Secrets.At(pki.Reissue).At(pki.DropOld).At(pki.NotRotating))
	after := plant(t, present, 5)
	want("both keys", before.Name, "", both, present, "anyone with the old keys")
	want("the new key", Latest, "", newKey, present, present.Secrets.Agent.Fingerprint())
	want("the old key", before.Name, "", oldKey, state.Self{}, "may be the old keys")
	want("the user's word", before.Name, before.Name, oldKey, old, "these are the old keys")
	want("earlier secrets", after.Name, before.Name, both, state.Self{}, "lack keys")

	plant(t, old, 8)
	want("old secrets with a higher revision", Latest, "", both, present, "taking "+after.Name)
	forged := plant(t, afterRotation(t, afterRotation(t, old)), 9)
	want("forged secrets", before.Name, "", both, state.Self{}, forged.Name)
	want("forged secrets and the user's word", before.Name, after.Name, both, present, after.Name)
}

func TestForgedSecretsDoNotFollowANewRecoveryKey(t *testing.T) {
	old, oldKey := master(t)
	withBucket(t, old)
	rekeyed, newKey := withNewRecoveryKey(t, old)
	genuine := plant(t, rekeyed, 3)
	plant(t, afterRotation(t, old), 9)
	secrets, said := unpacked(t, old, genuine.Name, "", oldKey+"\n"+newKey)
	if wantText(t, "a rotation under the old key", said, "one of them is forged"); secrets != "" {
		t.Error("it gave secrets")
	}
}

func TestARetiredKeyProvesAnEarlierBackupAndNeverTheLatest(t *testing.T) {
	old, text := master(t)
	withBucket(t, old)
	old.Cluster.Backup.Keep = 1
	key, present := must(ParseRecoveryKey([]byte(text))), afterRotation(t, old)
	present.Root = old.Root
	before := plant(t, old, 3)
	wantText(t, "the only one", verify(t, present, Latest, nil), "revision 3 from master-1")
	wantText(t, "by name, in the bucket", verify(t, present, before.Name, key), "revision 3")
	if opened := must(must(ListWithKey(t.Context(), present, key)).Open(t.Context(), present, before.Name, key, t.TempDir())); opened.Place != "master-1" {
		t.Errorf("the copy in %s came before the master's own", opened.Place)
	}
	plant(t, present, 4)
	plant(t, under(t, old, old.Secrets), 9)
	wantText(t, "the folder", verify(t, present, Latest, nil), "revision 4")
	wantText(t, "the bucket", verify(t, present, Latest, key), "revision 4")
	present.Cluster.Backup.Keep = 2
	upload(t, present, 5, time.Now())
	if got := fmt.Sprint(revisionsIn(t, present)); got != "[5 4]" {
		t.Errorf("the bucket keeps %s", got)
	}
}

func TestEmptyHostsWithTheOldKeysAreStopped(t *testing.T) {
	old, text := master(t)
	withBucket(t, old)
	key, present := must(ParseRecoveryKey([]byte(text))), afterRotation(t, old)
	plant(t, old, 3)
	plant(t, present, 4)
	check := func(self state.Self, key RecoveryKey) string {
		var said strings.Builder
		err := must(ListWithKey(t.Context(), self, key)).CheckNoLater(noting(t, &said), self.Secrets, key)
		return fmt.Sprint(said.String(), err)
	}
	wantText(t, "with the key", check(old, key), "this host has the old keys")
	wantText(t, "without", check(old, nil), "may have the old keys")
	if got := check(present, key); got != "<nil>" {
		t.Errorf("the present keys: %s", got)
	}
}

func TestARotationOfAnyOnePartOutdatesTheSecrets(t *testing.T) {
	for _, part := range pki.AllParts() {
		old, text := master(t)
		withBucket(t, old)
		old = under(t, old, old.Secrets)
		next := must(old.Secrets.NextKeys(pki.Keys{}, []pki.Part{part}, "test", old.Cluster.PKI, time.Now()))
		present := under(t, old, must(old.Secrets.Rotating(next)).At(pki.Reissue).At(pki.DropOld).At(pki.NotRotating))
		plant(t, present, 4)
		replayed, key := plant(t, old, 9), must(ParseRecoveryKey([]byte(text)))
		wantText(t, string(part), fmt.Sprint(must(ListWithKey(t.Context(), old, key)).CheckNoLater(t.Context(), old.Secrets, key)), "this host has the old keys")
		if secrets, said := unpacked(t, old, replayed.Name, "", text); secrets != present.Config.Secrets {
			t.Errorf("%s: not the present secrets: %s", part, said)
		}
	}
}

func TestAnEarlierSnapshotIsThisClusters(t *testing.T) {
	old, _ := master(t)
	other, _ := master(t)
	file := snapshottest.Of(t, "/registry/configmaps/kube-system/kube-root-ca.crt", old.Secrets.Kubernetes.Cert,
		"/registry/secrets/shop/till", string(must(Encrypt(old.Secrets.EncryptionKeys[0], []byte("k8s\x00")))))
	for ours, self := range map[bool]state.Self{true: afterRotation(t, afterRotation(t, old)), false: afterRotation(t, other)} {
		c := must(Examine(t.Context(), Opened{Path: file}, t.TempDir(), must(KeysOf(self))))
		if c.OtherCA(self.Secrets) == ours || (c.Readable() == nil) != ours {
			t.Errorf("ours: %t, another CA: %t, %v", ours, c.OtherCA(self.Secrets), c.Readable())
		}
	}
}

func TestRecoveryKeyWarning(t *testing.T) {
	self, text := master(t)
	wantText(t, "the first key", RecoveryKeyWarning(self), "first recovery key")
	rekeyed, _ := withNewRecoveryKey(t, self)
	rekeyed.Root = self.Root
	must(0, os.MkdirAll(self.Root.Path(state.ConfigDir), 0o700))
	must(0, atomicfile.Write(filepath.Join(self.Root.Path(state.ConfigDir), "recovery.key"), []byte(text), 0o600))
	wantText(t, "on this master", RecoveryKeyWarning(self), "/etc/bootstrap/recovery.key on this master")
	if got := RecoveryKeyWarning(rekeyed); got != "" {
		t.Errorf("after a replacement: %s", got)
	}
}

func TestADrillsSecretsAreNotTheNewest(t *testing.T) {
	production, key := master(t)
	withBucket(t, production)
	before := plant(t, production, 3)
	drill := under(t, production, production.Secrets)
	drill.Host.Incarnation = &state.Incarnation{ID: "drill", Lineage: []string{"abc"}, Restore: &state.Restore{Backups: map[string]int64{"abc": 3}}}
	plant(t, drill, 9)
	next := must(production.Secrets.NextKeys(pki.Keys{}, []pki.Part{pki.EtcdPart}, "test", production.Cluster.PKI, time.Now()))
	present := under(t, production, must(production.Secrets.Rotating(next)).At(pki.Reissue).At(pki.DropOld).At(pki.NotRotating))
	plant(t, present, 4)
	if secrets, said := unpacked(t, production, before.Name, "", key); secrets != present.Config.Secrets {
		t.Errorf("not production's present secrets: %s", said)
	}
}

func TestAnEarlierBackupIsUnpackedWithItsOwnTexts(t *testing.T) {
	self, key := master(t)
	withBucket(t, self)
	withText := func(self state.Self, digest string) state.Self {
		s := *self.Secrets
		s.Texts = map[string]spec.Packed{digest: spec.Pack(digest)}
		return under(t, self, &s)
	}
	self = withText(self, "earlier")
	before := plant(t, self, 3)
	self = withText(afterRotation(t, self), "later")
	plant(t, self, 4)
	if got, said := unpacked(t, self, before.Name, "", key); got != withText(self, "earlier").Config.Secrets {
		t.Errorf("the secrets are not the newest keys with the backup's own texts; the command said: %s", said)
	}
}
