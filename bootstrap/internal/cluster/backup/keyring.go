package backup

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/driver/s3"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/plan"
	"example.com/bootstrap/bootstrap/internal/state"
)

// Keyring is the secrets file that a backup carries.
//
// Anyone with earlier secrets and the bucket's key can write a backup, with any name, revision and generation. So those
// never say that keys are later. Secrets keep every key that they have replaced, and later secrets are those that hold
// all the keys of the earlier ones. A forger can't do that without having seen them.
type Keyring struct {
	// From names the backup.
	From string
	File []byte

	entry      Entry
	origin     *Origin
	secrets    *pki.Secrets
	generation int64
	// held lists the token keys, encryption keys and recovery recipients, present and former. A backup does not show
	// the recipient that it is encrypted to. The fingerprints of dropped keys are here too. They order genuine secrets,
	// and stop no forger.
	held []string
}

func keyringOf(from string, file []byte, generation int64, s *pki.Secrets) Keyring {
	k := Keyring{From: from, File: file, secrets: s, generation: generation, held: slices.Concat([]string{s.RecoveryRecipient}, s.FormerRecipients, s.Dropped)}
	for _, set := range generations(s) {
		k.held = append(k.held, set.TokenKey)
		for _, key := range set.EncryptionKeys {
			k.held = append(k.held, key.Secret)
		}
	}
	k.held = slices.Compact(slices.Sorted(slices.Values(slices.DeleteFunc(k.held, func(key string) bool { return key == "" }))))
	return k
}

func (m *Manifest) keyring(from string, key RecoveryKey) (k Keyring, err error) {
	file, err := m.OpenSecrets(key)
	if err != nil {
		return k, fmt.Errorf("%s: %w", from, err)
	}
	s, err := pki.ParseSecrets("the secrets of "+from, file)
	if err != nil {
		return k, err
	}
	k = keyringOf(from, file, m.Generation, s)
	k.entry, _ = parse(m.Name, "", 0)
	k.origin = m.origin()
	return k, nil
}

// covers reports whether k is other, or may have come of it.
func (k Keyring) covers(other Keyring) bool {
	return !slices.ContainsFunc(other.held, func(key string) bool { return !slices.Contains(k.held, key) })
}

// byAge sorts the newest last. Between secrets with the same keys the generation would not do, since it begins anew on
// rebuilt hosts, but a restore only raises the revision.
func byAge(a, b Keyring) int {
	return cmp.Or(byKeys(a, b), cmp.Compare(a.entry.Revision, b.entry.Revision), cmp.Compare(a.generation, b.generation))
}

// byKeys is zero unless one has replaced more keys.
func byKeys(a, b Keyring) int {
	return cmp.Or(cmp.Compare(len(a.held), len(b.held)), cmp.Compare(len(a.secrets.Retired), len(b.secrets.Retired)))
}

// readKeyrings opens the manifest of each of these copies in a store, since a name can't say where to stop. It notes in
// each what it has found.
func readKeyrings(ctx context.Context, copies []Copy, key RecoveryKey) ([]Keyring, error) {
	var group errgroup.Group
	group.SetLimit(atOnce)
	found, seals := make([]Keyring, len(copies)), make([][]byte, len(copies))
	for i := range copies {
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, listFor)
			defer cancel()
			c := &copies[i]
			body, err := c.store.Get(ctx, c.Name+archiveSuffix)
			if s3.Gone(err) || s3.Refused(err) {
				return nil
			} else if err != nil {
				return err
			}
			defer body.Close()
			m, err := unpack(body, key, "")
			if err == nil && m.Name == c.Name {
				c.proof.Origin, seals[i] = m.origin(), m.Seal
				// One that can't be read has no secrets, and unread reports it.
				found[i], _ = m.keyring(c.Name, key)
			}
			return context.Cause(ctx)
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	found = slices.DeleteFunc(found, func(k Keyring) bool { return k.secrets == nil || owner(k.secrets) != k.entry.Owner })
	slices.SortFunc(found, byAge)
	newest := map[string]*pki.Secrets{}
	for _, k := range found {
		newest[k.entry.Owner] = k.secrets
	}
	for i, c := range copies {
		copies[i].proof.Outdated = newest[c.Owner] != nil && c.proof.Origin != nil && outdated(seals[i], newest[c.Owner])
	}
	return found, nil
}

const chooseSecrets = "to go on, name the backup whose secrets you trust with --secrets-from"

// newest returns the latest secrets of the cluster that own is of. It refuses if they are in doubt.
func (c Catalog) newest(own Keyring) (Keyring, error) {
	all := slices.DeleteFunc(append([]Keyring{own}, c.keyrings...), func(k Keyring) bool { return owner(k.secrets) != owner(own.secrets) })
	// A drill has higher revisions than the cluster that went on beside it, and no later secrets.
	isDrill := func(k Keyring) bool {
		return slices.ContainsFunc(c.Copies, func(ours Copy) bool {
			return own.origin.took(ours) && k.origin.ranBeside(ours) && !k.origin.ended(ours)
		})
	}
	newest := slices.MaxFunc(all, func(a, b Keyring) int { return cmp.Or(byKeys(a, b), first(isDrill(a), isDrill(b)), byAge(a, b)) })
	for _, other := range slices.Backward(all) {
		if !newest.covers(other) {
			return newest, fault.New(fmt.Sprintf("%s and %s hold different keys, and neither set was derived from the other: one of them is forged, or is of a copy of the cluster that replaced keys of its own", newest.From, other.From),
				"nothing was written. The S3 bucket's log shows who wrote each, and a forger can't write a backup that only a later recovery key opens; "+chooseSecrets)
		}
	}
	return newest, nil
}

// unread returns a backup that is later than k by its name, and whose secrets could not be read.
func (c Catalog) unread(k Keyring) *Copy {
	for _, found := range slices.Concat(c.Copies, c.Rejected) {
		if found.Owner == owner(k.secrets) && found.Revision > k.entry.Revision && !found.Misnamed() &&
			!slices.ContainsFunc(c.keyrings, func(read Keyring) bool { return read.From == found.Name }) {
			return &found
		}
	}
	return nil
}

// SecretsFor returns the secrets with which to rebuild the cluster of a backup: those of the backup that from names, or
// else those of the master self, or else the newest in the store. self may be zero, and work is a scratch folder. It says
// what the user must know of them.
func (c Catalog) SecretsFor(ctx context.Context, self state.Self, o Opened, from string, key RecoveryKey, work string) (k Keyring, err error) {
	own, err := o.Manifest.keyring(o.Name, key)
	switch {
	case err != nil:
	case from != "":
		k, err = c.namedKeyring(ctx, self, from, key, work)
	case self.Host.Incarnation != nil && self.Secrets.Complete():
		return Keyring{From: self.Host.Identity().String(), File: []byte(self.Config.Secrets), secrets: self.Secrets}.withTextsOf(own)
	default:
		if k, err = c.newest(own); err == nil {
			err = c.checkAllRead(ctx, k, key)
		}
	}
	if err != nil {
		return k, err
	}
	if owner(k.secrets) != owner(own.secrets) || !k.covers(own) {
		return k, fault.Usage(fault.New(fmt.Sprintf("the secrets of %s lack keys that %s needs", k.From, o.Name), "give --secrets-from that backup itself, or a later one of the same cluster"))
	}
	if k.From != own.From && byKeys(k, own) > 0 {
		plan.Warnf(ctx, "keys were replaced after %s, so the secrets are those of %s. Its cluster file is the earlier one: take out any host that has left since", o.Name, k.From)
	}
	plan.Warnf(ctx, "%s", k.describe(from == "" && len(c.keyrings) > 0))
	return k.withTextsOf(own)
}

// withTextsOf returns k with the manifests and listed files of a backup, since its cluster file has their digests.
func (k Keyring) withTextsOf(backup Keyring) (_ Keyring, err error) {
	if s := *k.secrets; !maps.Equal(s.Texts, backup.secrets.Texts) {
		s.Texts = backup.secrets.Texts
		k.secrets = &s
		k.File, err = s.Marshal()
	}
	return k, err
}

// checkAllRead refuses secrets that may not be the newest.
func (c Catalog) checkAllRead(ctx context.Context, k Keyring, key RecoveryKey) error {
	switch later := c.unread(k); {
	case later == nil:
	case later.Problem != "":
		plan.Warnf(ctx, "a later backup may hold later keys, and can't be read: %v", later.Flaw())
	default:
		return fault.New(fmt.Sprintf("the later backup %s does not open with this recovery key, so the secrets of %s may be the old keys", later.Name, k.From),
			"nothing was written. If the recovery key was replaced, put the old and the new one in one file, each on its own line; otherwise, "+chooseSecrets)
	}
	for _, recipient := range key.recipients() {
		if len(c.keyrings) > 0 && !slices.Contains(k.held, recipient) {
			return fault.New(fmt.Sprintf("the secrets of %s don't know the recovery key %s that you gave; if that key is this cluster's, its backups were deleted, and only the old keys or forged ones are left", k.From, recipient),
				"nothing was written. Look for them among the S3 bucket's earlier versions, or leave out a key that is another cluster's; otherwise, "+chooseSecrets)
		}
	}
	return nil
}

// describe lets the user compare the keys with what is known of the cluster. Nothing in a store can show that later backups are missing.
func (k Keyring) describe(isNewest bool) string {
	const rotate = "run `bootstrap certs rotate-ca all` as soon as the cluster is restored"
	s, age := k.secrets, "and no other backup was searched for later ones"
	if isNewest {
		age = "and the S3 bucket holds no later ones"
	}
	if s.Phase() != pki.NotRotating && s.Phase() < pki.DropOld {
		return fmt.Sprintf("these secrets are from the middle of a rotation, %s. They still trust the old keys: finish it with `bootstrap certs rotate-ca --yes` as soon as the cluster is restored", age)
	}
	taken := "this backup"
	if !k.entry.Time.IsZero() {
		taken = k.entry.Time.Format(time.RFC3339)
	}
	if len(s.Retired) == 0 {
		return fmt.Sprintf("these secrets hold the cluster's first Kubernetes CA, agent CA and encryption key, %s. If you have replaced keys since %s, these are the old keys: %s", age, taken, rotate)
	}
	return fmt.Sprintf("these secrets are from after %d rotation(s), %s. Their agent CA has the fingerprint %s. If you have replaced keys since %s, or have made fewer rotations, these keys are old or forged: %s",
		len(s.Retired), age, s.Agent.Fingerprint(), taken, rotate)
}

func (c Catalog) namedKeyring(ctx context.Context, self state.Self, word string, key RecoveryKey, work string) (k Keyring, err error) {
	if work, err = os.MkdirTemp(work, "secrets"); err != nil {
		return k, err
	}
	var o Opened
	if IsFile(word) {
		o, err = OpenFile(ctx, word, key, false, work)
	} else {
		o, err = c.Open(ctx, self, word, key, work)
	}
	if err != nil {
		return k, fmt.Errorf("--secrets-from: %w", err)
	}
	return o.Manifest.keyring(o.Name, key)
}

// CheckNoLater keeps empty hosts that were given old secrets from bringing replaced keys back into use. Without the
// recovery key it can only warn.
func (c Catalog) CheckNoLater(ctx context.Context, s *pki.Secrets, key RecoveryKey) error {
	const unpack = "`bootstrap snapshot unpack` writes the newest secrets: run `bootstrap reset --force --yes` on each host, and begin again with those"
	all := slices.Concat(c.Copies, c.Rejected)
	if key != nil {
		found, err := readKeyrings(ctx, slices.DeleteFunc(slices.Clone(all), func(found Copy) bool { return found.store == nil }), key)
		if err != nil {
			return fmt.Errorf("look for later keys in the S3 bucket: %w", err)
		}
		own := keyringOf("", nil, 0, s)
		for _, k := range slices.Backward(found) {
			if k.covers(own) && byKeys(k, own) > 0 {
				return fault.New(fmt.Sprintf("this host has the old keys: %s holds later ones, and a restore would bring the old ones back into use", k.From),
					"nothing was changed. "+unpack+". If you know that backup to be forged, delete it from the S3 bucket")
			}
		}
		if last := len(found) - 1; last >= 0 && byKeys(found[last], own) == 0 && !maps.Equal(found[last].secrets.Fingerprints(), s.Fingerprints()) {
			plan.Warnf(ctx, "this host may have the old keys, since %s holds others. %s", found[last].From, unpack)
		}
	}
	var names []string
	for _, found := range all {
		if found.proof.OtherSeal {
			names = append(names, found.Name)
		}
	}
	if len(names) > 0 {
		plan.Warnf(ctx, "this host may have the old keys, since it does not know the key that signed %s. %s", strings.Join(names[:min(len(names), 3)], ", "), unpack)
	}
	return nil
}
