package pki

import (
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"maps"
	"time"

	"filippo.io/age"

	"example.com/bootstrap/bootstrap/fault"
	"example.com/bootstrap/bootstrap/internal/spec"
)

const (
	secretsKind = "Secrets"
	// secretSize is the bytes in an encryption key and in the token key.
	secretSize = 32
)

// Secrets is the secrets file: all of a cluster's secrets, or an etcd host's part of them.
type Secrets struct {
	APIVersion string `yaml:"apiVersion"`
	Kind       string `yaml:"kind"`
	// ID is empty until the agents' CA has been replaced. ClusterID reads it.
	ID         string `yaml:"clusterID,omitempty"`
	Etcd       CA     `yaml:"etcd,omitempty"`
	Kubernetes CA     `yaml:"kubernetes,omitempty"`
	FrontProxy CA     `yaml:"frontProxy,omitempty"`
	Agent      CA     `yaml:"agent,omitempty"`
	// First is absent from the secrets of the first release. Versions reads it.
	First FirstVersions `yaml:"firstVersions,omitempty"`
	// NextEtcd is only read, from the files of the first release. ParseSecrets moves it into Rotation.
	NextEtcd CA       `yaml:"nextEtcd,omitempty"`
	Rotation Rotation `yaml:"rotation,omitempty"`
	// Retired holds, for each earlier rotation, what its backups need: the keys that decrypt their Secrets and open
	// their seals, and the certificates by which they are known as this cluster's. None of it admits anyone.
	Retired []Keys `yaml:"retired,omitempty"`
	// Dropped holds the fingerprint of each CA and service account key that a rotation has replaced.
	Dropped []string `yaml:"dropped,omitempty"`
	// ServiceAccountKey is PEM.
	ServiceAccountKey string `yaml:"serviceAccountKey,omitempty"`
	// EncryptionKeys encrypt Secrets in etcd. The first writes; all read.
	EncryptionKeys []EncryptionKey `yaml:"encryptionKeys,omitempty"`
	// Tokens lists tokens that were handed out. VerifyToken doesn't consult it.
	Tokens []TokenInfo `yaml:"tokens,omitempty"`
	// RecoveryRecipient is the age public key that backups are encrypted to.
	RecoveryRecipient string `yaml:"recoveryRecipient,omitempty"`
	// FormerRecipients lists those that it has replaced.
	FormerRecipients []string `yaml:"formerRecoveryRecipients,omitempty"`
	// Registries is keyed by the registry's or mirror's host.
	Registries map[string]Credential `yaml:"registries,omitempty"`
	// S3 opens the store of backup.s3.
	S3 AccessKey `yaml:"s3,omitempty"`
	// Texts holds the add-ons' manifests and the listed files' contents, by the digests that the cluster file has for them.
	Texts map[string]spec.Packed `yaml:"texts,omitempty"`
	// Leaves is set only in an etcd host's part.
	Leaves map[string]Pair `yaml:"leaves,omitempty"`
	// TokenKey is the base64 key that signs tokens. It is written last, so that a file that was cut
	// short is never Complete.
	TokenKey string `yaml:"tokenKey,omitempty"`
}

// EncryptionKey is one key of the API server's encryption at rest.
type EncryptionKey struct {
	Name string `yaml:"name"`
	// Secret is the base64 of 32 bytes.
	Secret string `yaml:"secret"`
}

// Credential opens an image registry.
type Credential struct {
	Username string `yaml:"username"`
	Password string `yaml:"password"`
}

// AccessKey opens an S3-compatible store.
type AccessKey struct {
	ID     string `yaml:"accessKeyID"`
	Secret string `yaml:"secretAccessKey"`
	// SessionToken comes with a temporary key.
	SessionToken string `yaml:"sessionToken,omitempty"`
}

// authority is one of the four CAs, with its key in the file and the end of its common name.
type authority struct {
	*CA
	part         Part
	field, title string
}

func (s *Secrets) authorities() []authority {
	return authoritiesOf(&s.Etcd, &s.Kubernetes, &s.FrontProxy, &s.Agent)
}

// Complete reports whether s holds all that a master needs: every CA's key, and the other keys.
func (s *Secrets) Complete() bool {
	for _, a := range s.authorities() {
		if a.Cert == "" || a.Key == "" {
			return false
		}
	}
	return s.ServiceAccountKey != "" && len(s.EncryptionKeys) > 0 && s.TokenKey != ""
}

// Fill makes what is missing for the cluster of that name, and replaces nothing. If it made the
// recovery recipient it returns the private key, which is kept nowhere else. On error s is unchanged.
func (s *Secrets) Fill(name string, p spec.PKI, now time.Time) (recoveryKey string, err error) {
	p.SetDefaults()
	next := *s
	next.APIVersion, next.Kind = spec.APIVersion, secretsKind
	for _, a := range next.authorities() {
		if (a.Cert == "") != (a.Key == "") {
			return "", fault.New("the "+a.title+" lacks its certificate or its key, and a CA is never replaced",
				"use the whole secrets file that the masters have, not an etcd host's part")
		}
		if a.Cert == "" {
			made, err := newCA(name+" "+a.title, p, now)
			if err != nil {
				return "", err
			}
			a.Cert, a.Key = made.Cert, made.Key
		}
	}
	if next.ServiceAccountKey == "" {
		if _, next.ServiceAccountKey, err = newKey(p); err != nil {
			return "", err
		}
	}
	if len(next.EncryptionKeys) == 0 {
		next.EncryptionKeys = []EncryptionKey{{Name: "key1", Secret: newSecret()}}
	}
	if next.TokenKey == "" {
		next.TokenKey = newSecret()
	}
	if next.RecoveryRecipient == "" {
		identity, err := age.GenerateX25519Identity()
		if err != nil {
			return "", fmt.Errorf("make the recovery key: %w", err)
		}
		next.RecoveryRecipient, recoveryKey = identity.Recipient().String(), identity.String()
	}
	*s = next
	return recoveryKey, nil
}

// Part returns what a dedicated etcd host is given: its leaves, the certificates of the two CAs
// that it must trust, those of earlier agent CAs, the credentials of the registries, and the texts of its own
// listed files. It gets no key for the S3 bucket.
func (s *Secrets) Part(leaves map[string]Pair, own ...spec.File) *Secrets {
	part := &Secrets{APIVersion: spec.APIVersion, Kind: secretsKind, ID: s.ID, Etcd: s.Etcd, Agent: s.Agent, First: s.First,
		Registries: maps.Clone(s.Registries), Texts: s.TextsOf(own), Leaves: maps.Clone(leaves)}
	part.Etcd.Key, part.Agent.Key = "", ""
	for _, k := range s.Retired {
		if k.Agent.Cert != "" {
			part.Retired = append(part.Retired, Keys{Agent: CA{Cert: k.Agent.Cert}})
		}
	}
	return part
}

// publicKey returns the public half of a service account key, as PEM.
func publicKey(private string) ([]byte, error) {
	key, err := parseSigningKey(private)
	if err != nil {
		return nil, fmt.Errorf("serviceAccountKey %w", err)
	}
	der, err := x509.MarshalPKIXPublicKey(key.Public())
	if err != nil {
		return nil, fmt.Errorf("encode the service account's public key: %w", err)
	}
	return pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der}), nil
}

// Fingerprints returns a digest of each part that s holds, by its key in the file, so that hosts
// can name what differs. They are safe to send: passwords, which could be guessed, are left out.
func (s *Secrets) Fingerprints() map[string]string {
	prints := map[string]string{}
	for _, a := range s.authorities() {
		if a.Cert != "" {
			prints[a.field] = a.Fingerprint()
		}
	}
	// It has no key of its own, since a key that one side lacks is not compared.
	if id := s.StoredID(); id != "" {
		prints["agent"] = digest([]byte(prints["agent"] + "\x00" + id))
	}
	var encryption string
	for _, key := range s.EncryptionKeys {
		encryption += key.Name + "\x00" + key.Secret + "\x00"
	}
	public, _ := publicKey(s.ServiceAccountKey) // Empty in an etcd host's part.
	for field, value := range map[string]string{"serviceAccountKey": string(public), "encryptionKeys": encryption,
		"tokenKey": s.TokenKey, "recoveryRecipient": s.RecoveryRecipient} {
		if value != "" {
			prints[field] = digest([]byte(field + "\x00" + value))
		}
	}
	return prints
}

func newSecret() string { return base64.StdEncoding.EncodeToString(random(secretSize)) }

func decodeSecret(text string) ([]byte, bool) {
	secret, err := base64.StdEncoding.DecodeString(text)
	return secret, err == nil && len(secret) == secretSize
}

func random(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b) // It is documented never to fail.
	return b
}

// FirstTokenKey is a secret that no rotation changes: the token key that went with the cluster's first agent CA.
func (s *Secrets) FirstTokenKey() string {
	for _, k := range append([]Keys{s.Rotation.Old}, s.Retired...) {
		if k.TokenKey != "" && k.Agent.Fingerprint() == s.ClusterID() {
			return k.TokenKey
		}
	}
	return s.TokenKey
}
