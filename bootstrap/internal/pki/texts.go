package pki

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/spec"
)

// StoreTexts moves the manifests that c has read, and the contents of its listed files, into a copy of s. It gives c
// their digests. The copy holds only c's texts. An add-on whose manifest was not read stays as it is.
//
// An etcd host's part has no key for digests. It gives each file a local digest, and takes only the host's own files.
func (s *Secrets) StoreTexts(c *spec.Cluster) (*Secrets, error) {
	next, size := *s, 0
	next.Texts, c.Addons, c.Files = nil, slices.Clone(c.Addons), slices.Clone(c.Files)
	for i, a := range c.Addons {
		if a.Content != "" {
			text, err := a.Content.Text()
			if err != nil {
				return nil, err
			}
			a.Digest = s.textDigest("add-on", text)
			c.Addons[i] = spec.Addon{Name: a.Name, Digest: a.Digest}
		}
		// Another release may compress the same text differently, and that is no change.
		if held := s.Texts[a.Digest]; held != "" {
			a.Content = held
		}
		next.hold(a.Digest, a.Content)
		size += len(a.Content)
	}
	if err := spec.CheckPackedSize(size); err != nil {
		return nil, fault.Usage(fmt.Errorf("addons: %w", err))
	}
	for i := range c.Files {
		f := &c.Files[i]
		var held spec.Packed
		switch {
		case f.Content == "":
			held = s.Texts[f.Digest]
		case s.TokenKey != "":
			f.Digest = s.textDigest("file", f.Path+"\x00"+f.Content)
			held = s.Texts[f.Digest]
		default:
			if f.Digest = f.LocalDigest(); !f.IsFor(spec.EtcdRole) {
				f.Content = ""
			}
		}
		if held == "" && f.Content != "" {
			held = spec.Pack(f.Content)
		}
		next.hold(f.Digest, held)
	}
	c.ReadFiles(next.Texts)
	return &next, c.CheckFileSizes()
}

// textDigest is keyed, because workers and etcd hosts see it. They could otherwise test guesses of a password in a well-known text.
func (s *Secrets) textDigest(kind, text string) string {
	mac := hmac.New(sha256.New, []byte(kind+"\x00"+s.FirstTokenKey()))
	_, _ = mac.Write([]byte(text)) // A hash takes every write.
	return "hmac-" + hex.EncodeToString(mac.Sum(nil)[:12])
}

func (s *Secrets) hold(digest string, text spec.Packed) {
	if text == "" {
		return
	}
	if s.Texts == nil {
		s.Texts = map[string]spec.Packed{}
	}
	s.Texts[digest] = text
}

// TextsOf returns what s holds of these files' texts, by digest. It is nil if that is nothing.
func (s *Secrets) TextsOf(files []spec.File) map[string]spec.Packed {
	var part Secrets
	for _, f := range files {
		part.hold(f.Digest, s.Texts[f.Digest])
	}
	return part.Texts
}
