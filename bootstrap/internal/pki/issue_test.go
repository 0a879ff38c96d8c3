package pki

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/bootstrap/bootstrap/internal/spec"
)

func TestEtcdLeaf(t *testing.T) {
	for algorithm, kind := range map[string]string{"": "ECDSA P-256", "rsa": "RSA 2048"} {
		c := cluster()
		c.PKI.Algorithm, c.PKI.Size = algorithm, 0
		s, leaf := freshSecrets(c.PKI), EtcdLeaf(c, c.Masters[0])
		pair := must(s.Etcd.Issue(leaf, c.PKI, now))
		cert, ca := must(tls.X509KeyPair([]byte(pair.Cert), []byte(pair.Key))).Leaf, must(s.Etcd.chain())[0]
		for _, host := range []string{"10.0.0.11", "alpha", "localhost", "127.0.0.1", "::1", "fd00::1", "a.etcd.example"} {
			if _, err := cert.Verify(x509.VerifyOptions{Roots: s.Etcd.Pool(), DNSName: host, CurrentTime: now.Add(-10 * time.Minute)}); err != nil {
				t.Error(err)
			}
		}
		if !admits(s.Etcd, pair) || admits(s.Kubernetes, pair) {
			t.Error("it must be a client of its own CA only")
		}
		for x, life := range map[*x509.Certificate]time.Duration{cert: year, ca: 10 * year} {
			if keyKind(x.PublicKey) != kind || !x.NotAfter.Equal(now.Add(life)) || !slices.Equal(x.Subject.Country, []string{"DE"}) {
				t.Errorf("%s has %s and ends %s", x.Subject, keyKind(x.PublicKey), x.NotAfter)
			}
		}
		if err := s.Etcd.Fits(pair, leaf, now); err != nil {
			t.Error(err)
		}
	}
}

func TestFits(t *testing.T) {
	c, s := cluster(), goldenSecrets()
	leaf := EtcdLeaf(c, c.Masters[0])
	pair := must(s.Etcd.Issue(leaf, c.PKI, now))
	changed := func(change func(*Leaf)) error {
		l := leaf
		change(&l)
		return s.Etcd.Fits(pair, l, now)
	}
	wantError(t, changed(func(l *Leaf) { l.Hosts = l.Hosts[1:] }), "addresses")
	wantError(t, changed(func(l *Leaf) { l.Client = false }), "usages")
	wantError(t, changed(func(l *Leaf) { l.CommonName = "etcd-2" }), "common name")
	wantError(t, changed(func(l *Leaf) { l.Subject.Country = "FR" }), "country")
	wantError(t, s.Agent.Fits(pair, leaf, now), "another CA")
	wantError(t, s.Etcd.Fits(Pair{pair.Cert, s.Etcd.Key}, leaf, now), "doesn't belong")
	wantError(t, s.Etcd.Fits(Pair{}, leaf, now), "is empty")
	wantError(t, s.Etcd.Fits(pair, leaf, now.Add(2*year)), "expired")

	for _, leaf.Lifetime = range []time.Duration{time.Minute, year} {
		pair := must(s.Etcd.Issue(leaf, c.PKI, now))
		if err := s.Etcd.Fits(pair, leaf, now.Add(leaf.Lifetime/2)); err != nil {
			t.Errorf("half way through %s: %v", leaf.Lifetime, err)
		}
		wantError(t, s.Etcd.Fits(pair, leaf, now.Add(leaf.Lifetime/10*7)), "due for renewal")
	}
}

func TestLeavesEndWithTheirChain(t *testing.T) {
	root := makeCert("root", nil, nil, asCA, ending(30*time.Hour))
	middle := makeCert("middle", root, nil, asCA)
	ca, leaf := CA{Cert: middle.pem(), Key: middle.keyPEM(), Chain: root.pem()}, Leaf{CommonName: "a", Client: true}
	pair := must(ca.Issue(leaf, spec.PKI{}, now))
	if end := must(pair.leaf()).NotAfter; !end.Equal(root.NotAfter) {
		t.Errorf("ends %s", end)
	}
	if err := ca.Fits(pair, leaf, now.Add(29*time.Hour)); err != nil {
		t.Errorf("renewal would gain nothing, but: %v", err)
	}
	_, err := ca.Issue(leaf, spec.PKI{}, now.Add(31*time.Hour))
	wantError(t, err, `"CN=root" expired`)
}

func TestIssueRefusals(t *testing.T) {
	leaf := Leaf{CommonName: "a", Hosts: []string{"a.example"}, Server: true}
	_, err := goldenSecrets().Part(nil).Etcd.Issue(leaf, spec.PKI{}, now)
	wantError(t, err, "on a master")
	limited := makeCert("limited", nil, nil, asCA, func(c *x509.Certificate) { c.PermittedDNSDomains = []string{"corp.test"} })
	_, err = CA{Cert: limited.pem(), Key: limited.keyPEM()}.Issue(leaf, spec.PKI{}, now)
	wantError(t, err, "may not issue")
}

func TestIdentity(t *testing.T) {
	// The cluster's subject has a master's organization, which must not reach the agent's leaf.
	c, id := cluster(), Identity{spec.EtcdRole, 12}
	cert := must(must(goldenSecrets().Agent.Issue(AgentLeaf(id, "10.0.0.21"), c.PKI, now)).leaf())
	if got, err := IdentityOf(cert); err != nil || got != id || cert.Subject.String() != "CN=etcd-12,O=bootstrap:etcd" {
		t.Errorf("got %v, %v from %s", got, err, cert.Subject)
	}
	for _, name := range []string{"master-1", "master-1 bootstrap:etcd", "master-01 bootstrap:master", "admin-1 bootstrap:admin", "master-1 bootstrap:master x"} {
		parts := strings.Fields(name)
		_, err := IdentityOf(&x509.Certificate{Subject: pkix.Name{CommonName: parts[0], Organization: parts[1:]}})
		wantError(t, err, "not an agent's")
	}
}

func TestBundleHoldsEachTrustedCAOnce(t *testing.T) {
	s := goldenSecrets()
	ca := CA{Cert: s.Etcd.Cert, Trust: s.Agent.Cert + s.Etcd.Cert, Chain: s.Kubernetes.Cert}
	if got := string(ca.Bundle()); got != s.Etcd.Cert+s.Agent.Cert {
		t.Errorf("got %s", got)
	}
}
