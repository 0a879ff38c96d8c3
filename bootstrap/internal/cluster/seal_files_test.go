package cluster

import (
	"strings"
	"testing"
	"time"

	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

func TestOnlyAMasterReadsTheListedFilesInTheRecord(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	c, _, err := spec.Parse("", []byte("masters: [{id: 1, address: 10.0.0.11}]\nfiles: [{path: /srv/a, content: hush-hush}]"))
	check(err)
	first := new(pki.Secrets)
	_, err = first.Fill("test", spec.PKI{Algorithm: "ecdsa", Size: 256}, time.Now())
	check(err)
	current, err := first.StoreTexts(c)
	check(err)
	config, err := state.NewConfig(2, c, current)
	check(err)
	if file := config.File(); !strings.Contains(file, "hush-hush") || strings.Contains(file, "digest") {
		t.Errorf("`config get` prints:\n%s", file)
	}
	record := Record{Generation: 2, Cluster: config.Cluster}
	check(record.Sign(current))
	if stored := record.Cluster + string(record.Files); strings.Contains(stored, "hush-hush") || strings.Contains(stored, string(current.Texts[c.Files[0].Digest])) {
		t.Errorf("etcd holds the text: %q", stored)
	}
	for want, secrets := range map[string]*pki.Secrets{"hush-hush": first, "": first.Part(nil)} {
		rebuilt, _, err := record.ConfigFor(state.Self{Secrets: secrets}).Open()
		check(err)
		if got := rebuilt.Files[0].Content; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
