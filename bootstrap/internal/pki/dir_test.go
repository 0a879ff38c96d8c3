package pki

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"strings"
	"testing"
	"time"

	"example.com/bootstrap/bootstrap/internal/spec"
)

func TestIntermediatesOfOneRootStayApart(t *testing.T) {
	root := makeCert("root", nil, nil, asCA)
	etcd, kube := makeCert("etcd", root, nil, asCA), makeCert("kube", root, must(rsa.GenerateKey(rand.Reader, 2048)), asCA)
	s := must(LoadDir(folder(t, map[string]string{
		"etcd/ca.crt": root.pem() + etcd.pem(), "etcd/ca.key": etcd.withParameters(),
		"ca.crt": strings.ReplaceAll(kube.pem()+root.pem(), "\n", "\r\n"), "ca.key": kube.pkcs8(), "sa.key": kube.keyPEM(),
	}), now))
	if s.Etcd != (CA{Cert: etcd.pem(), Key: etcd.keyPEM(), Chain: root.pem()}) || s.Kubernetes.Key != kube.keyPEM() || s.ServiceAccountKey == "" || s.Complete() {
		t.Fatal("the folder was misread")
	}
	must(s.Fill("demo", spec.PKI{}, now))
	s = must(ParseSecrets("s.yaml", must(s.Marshal())))
	client := must(s.Kubernetes.Issue(Leaf{CommonName: "kubelet", Client: true}, spec.PKI{}, now))
	if !admits(s.Kubernetes, client) || !admits(CA{Cert: root.pem()}, client) {
		t.Error("the leaf must verify against its issuer, and against the root")
	}
	if admits(s.Etcd, client) {
		t.Error("etcd admits a client of the Kubernetes CA")
	}
}

func TestCfsslLayout(t *testing.T) {
	a, b := makeCert("a", nil, nil, asCA), makeCert("b", nil, nil, asCA)
	files := map[string]string{"ca.pem": a.pem(), "ca-key.pem": a.keyPEM()}
	if s := must(LoadDir(folder(t, files), now)); s.Etcd.Cert != a.pem() || s.Kubernetes != (CA{}) {
		t.Error("a lone ca.pem is etcd's")
	}
	files["etcd/ca.pem"], files["etcd/ca-key.pem"] = b.pem(), b.keyPEM()
	if s := must(LoadDir(folder(t, files), now)); s.Etcd.Cert != b.pem() || s.Kubernetes.Cert != a.pem() {
		t.Error("beside etcd's own, ca.pem is Kubernetes'")
	}
}

func TestLoadDirRefusals(t *testing.T) {
	ca, other := makeCert("ca", nil, nil, asCA), makeCert("other", nil, nil, asCA)
	below, leaf := makeCert("below", ca, nil, asCA), makeCert("leaf", ca, nil, asMember)
	old := makeCert("old", nil, nil, asCA, ending(-time.Hour))
	edwards := makeCert("edwards", nil, ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), asCA)
	for want, files := range map[string]map[string]string{
		"holds no CA":             {"notes.txt": "x"},
		"only one of":             {"ca.crt": ca.pem()},
		"not the key of":          {"ca.crt": ca.pem(), "ca.key": other.keyPEM()},
		"holds a certificate":     {"ca.crt": ca.pem(), "ca.key": ca.pem()},
		"encrypted":               {"ca.crt": ca.pem(), "ca.key": block("ENCRYPTED PRIVATE KEY", []byte{1})},
		"is not a CA":             {"ca.crt": leaf.pem(), "ca.key": leaf.keyPEM()},
		"expired on":              {"ca.crt": old.pem(), "ca.key": old.keyPEM()},
		"(ed25519)":               {"ca.crt": edwards.pem(), "ca.key": edwards.pkcs8()},
		"not in the chain":        {"ca.crt": ca.pem() + other.pem(), "ca.key": ca.keyPEM()},
		"let into the other":      {"ca.crt": ca.pem(), "ca.key": ca.keyPEM(), "etcd/ca.crt": ca.pem(), "etcd/ca.key": ca.keyPEM()},
		"was issued by":           {"ca.crt": below.pem(), "ca.key": below.keyPEM(), "etcd/ca.crt": ca.pem(), "etcd/ca.key": ca.keyPEM()},
		"different CAs for one p": {"etcd-ca.pem": other.pem(), "etcd-ca-key.pem": other.keyPEM(), "etcd/ca.crt": ca.pem(), "etcd/ca.key": ca.keyPEM()},
	} {
		_, err := LoadDir(folder(t, files), now)
		wantError(t, err, want)
	}
}
