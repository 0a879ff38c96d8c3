package pki

import (
	"bytes"
	"crypto/rsa"
	"crypto/x509"
	"slices"
)

// checkChain follows the certificate's issuers, names the link that fails, and returns the chain.
func (in *inspection) checkChain() []*x509.Certificate {
	leaf := in.presented[0]
	all := slices.Concat(in.trusted, in.presented[1:])
	chain := climb(leaf, all)
	anchor := slices.IndexFunc(chain, func(c *x509.Certificate) bool { return slices.ContainsFunc(in.trusted, c.Equal) })
	if anchor >= 0 {
		// A verifier stops at the first certificate that it trusts.
		chain = chain[:anchor+1]
	}
	for i, cert := range chain {
		in.Chain = append(in.Chain, Link{in.fileOf(cert), cert.Subject.String(), cert.Issuer.String(), keyKind(cert.PublicKey), cert.NotBefore, cert.NotAfter})
		switch {
		case i == 0:
		case !canIssue(cert):
			in.fail("chain", "an issuer needs basicConstraints CA:TRUE and the key usage keyCertSign", "%s signed %s, but is not a CA", in.name(cert), nameOf(chain[i-1]))
		case (cert.MaxPathLen > 0 || cert.MaxPathLenZero) && i-1 > cert.MaxPathLen:
			in.fail("chain", "issue from a CA higher up, or trust the issuing CA itself", "%s allows %d CAs below it, and there are %d", in.name(cert), cert.MaxPathLen, i-1)
		}
	}
	if leaf.IsCA && len(hostsOf(leaf)) == 0 {
		in.fail("chain", "give the member's certificate to --cert, first in its file, and the CA to --ca", "%s is a CA, not a member's certificate", in.name(leaf))
	}
	if anchor < 0 && len(in.trusted) > 0 {
		in.explainBreak(chain[len(chain)-1], all)
	}
	return chain
}

// explainBreak says why no trusted CA is above top.
func (in *inspection) explainBreak(top *x509.Certificate, known []*x509.Certificate) {
	const rightCA = "give the CA that signed it, or issue it again from this one"
	namesake := slices.IndexFunc(known, func(c *x509.Certificate) bool { return !c.Equal(top) && bytes.Equal(c.RawSubject, top.RawIssuer) })
	switch {
	case weakSignature(top) && !selfSigned(top):
		in.failSignature(top)
	case namesake >= 0:
		in.fail("chain", rightCA, "%s was not signed by the %s in %s: that CA has the same name but another key, as one that was made again does",
			in.name(top), nameOf(known[namesake]), in.fileOf(known[namesake]))
	case selfSigned(top):
		in.fail("chain", rightCA, "%s is self-signed, and is not in %s", in.name(top), in.files.CA)
	default:
		in.fail("chain", "if that is an intermediate, append it to the certificate; otherwise "+rightCA,
			"%s was issued by %q, which is in neither %s nor %s", in.name(top), top.Issuer, in.files.CA, in.files.Cert)
	}
}

func weakSignature(cert *x509.Certificate) bool {
	return slices.Contains([]x509.SignatureAlgorithm{x509.MD5WithRSA, x509.SHA1WithRSA, x509.ECDSAWithSHA1, x509.DSAWithSHA1}, cert.SignatureAlgorithm)
}

func (in *inspection) failSignature(cert *x509.Certificate) {
	in.fail("chain", "issue it again with SHA-256", "%s is signed with %s, which etcd and Kubernetes refuse", in.name(cert), cert.SignatureAlgorithm)
}

func (in *inspection) checkStrength(chain []*x509.Certificate) {
	for i, cert := range chain {
		// The signature on the last is not checked by verifiers, or explainBreak has named it.
		if i < len(chain)-1 && weakSignature(cert) {
			in.failSignature(cert)
		}
		if key, ok := cert.PublicKey.(*rsa.PublicKey); ok && key.N.BitLen() < 2048 {
			in.warn("key", "issue it again with RSA 2048 or ECDSA P-256", "%s has a weak key (%s)", in.name(cert), keyKind(key))
		}
	}
}

// verify gives the last word to the verifier that etcd itself uses, for what the other checks
// don't know: name constraints and critical extensions, for example.
func (in *inspection) verify(leaf *x509.Certificate) {
	if len(in.trusted) == 0 || in.failed("chain") || in.failed("dates") || in.failed("usage") {
		return
	}
	for _, usage := range (Leaf{Server: true, Client: true}).usages() {
		_, err := leaf.Verify(x509.VerifyOptions{Roots: poolOf(in.trusted), Intermediates: poolOf(in.presented[1:]),
			CurrentTime: in.now, KeyUsages: []x509.ExtKeyUsage{usage}})
		if err != nil {
			in.fail("chain", "issue it again within what its CAs allow", "%s doesn't verify against %s for %s usage: %v", in.name(leaf), in.files.CA, usageName(usage), err)
			return
		}
	}
}
