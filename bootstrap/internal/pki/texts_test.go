package pki

import (
	"strings"
	"testing"

	"example.com/bootstrap/bootstrap/internal/spec"
)

func TestAManifestStaysWithTheMasters(t *testing.T) {
	content := spec.Pack("password: hunter2")
	store := func(key string) (*spec.Cluster, *Secrets) {
		c := &spec.Cluster{Addons: []spec.Addon{{Name: "mine", Manifest: "mine.yaml", Content: content}}}
		s, err := (&Secrets{TokenKey: key, Texts: map[string]spec.Packed{"earlier": content}}).StoreTexts(c)
		if err != nil {
			t.Fatal(err)
		}
		return c, s
	}
	c, s := store("one")
	if other, _ := store("another"); other.Addons[0].Digest == c.Addons[0].Digest {
		t.Error("the digest needs no key")
	}
	if len(s.Texts) != 1 || s.Texts[c.Addons[0].Digest] != content || c.Addons[0].Content != "" || s.Part(nil).Texts != nil {
		t.Errorf("the cluster has %+v, and the secrets %+v", c.Addons, s.Texts)
	}
	// An etcd host has only the path, and must still agree with the masters.
	if diff := spec.Diff(c, &spec.Cluster{Addons: []spec.Addon{{Name: "mine", Manifest: "mine.yaml"}}}); len(diff) > 0 {
		t.Error(diff)
	}
	s.Texts[c.Addons[0].Digest] = spec.Packed(strings.Repeat("A", 600<<10))
	if _, err := s.StoreTexts(c); err == nil || !strings.Contains(err.Error(), "450 KiB") {
		t.Error(err)
	}
}

func TestEachHostHoldsOnlyItsOwnListedFiles(t *testing.T) {
	const file = `masters: [{id: 1, address: 10.0.0.11}]
files: [{path: /srv/a, content: hush}, {path: /srv/b, content: "open\r\n", roles: [etcd]}]`
	parse := func(text string) *spec.Cluster {
		c, _, err := spec.Parse("", []byte(text))
		return must(c, err)
	}
	// read returns a stored cluster file as the host with these secrets reads it.
	read := func(c *spec.Cluster, s *Secrets) (*spec.Cluster, string) {
		text := string(must(c.Marshal()))
		if strings.Contains(text, "hush") || strings.Contains(text, "open") {
			t.Errorf("the stored cluster file has a text:\n%s", text)
		}
		c = parse(text)
		c.ReadFiles(must(ParseSecrets("", must(s.Marshal()))).Texts)
		return c, c.Files[0].Content + "|" + c.Files[1].Content
	}
	keyed, local, edited := parse(file), parse(file), parse(strings.Replace(file, "hush", "other", 1))
	all := must(goldenSecrets().StoreTexts(keyed))
	onMaster, got := read(keyed, all)
	if got != "hush|open\r\n" || len(spec.Changes(onMaster, parse(file))) > 0 {
		t.Errorf("a master has %q", got)
	}
	onEtcd, got := read(keyed, all.Part(nil, keyed.FilesFor(spec.EtcdRole)...))
	if got != "|open\r\n" || len(spec.Changes(onEtcd, onMaster)) > 0 || spec.CheckContents(onEtcd.Files) == nil {
		t.Errorf("an etcd host has %q", got)
	}
	alone, got := read(local, must(goldenSecrets().Part(nil).StoreTexts(local)))
	if got != "|open\r\n" || len(spec.Diff(alone, onMaster))+len(spec.Diff(onEtcd, alone))+len(spec.Diff(parse(file), onEtcd)) > 0 {
		t.Errorf("an etcd host that starts from the user's file has %q, or disagrees with the others", got)
	}
	if next := must(all.StoreTexts(edited)); len(next.Texts) != 2 || len(spec.Diff(onEtcd, edited)) != 1 {
		t.Errorf("after an edit the secrets hold %d texts, and the differences are %q", len(next.Texts), spec.Diff(onEtcd, edited))
	}
}
