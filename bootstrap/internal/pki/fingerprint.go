package pki

import "crypto/x509"

// FingerprintOf is CA.Fingerprint for a certificate that a peer presented.
func FingerprintOf(cert *x509.Certificate) string { return digest(cert.RawSubjectPublicKeyInfo) }

// Certificate returns the first certificate in PEM text.
func Certificate(text string) (*x509.Certificate, error) {
	certs, err := parseCerts(text)
	if err != nil {
		return nil, err
	}
	return certs[0], nil
}
