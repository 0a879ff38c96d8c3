package main

import (
	"crypto/x509"
	"sync"

	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// trustPublicCAs stands in for a CA store where there is none, as in the image. Importing package fallback would do
// the same, but at the start of every process.
var trustPublicCAs = sync.OnceFunc(func() { x509.SetFallbackRoots(publicCAs()) })

func publicCAs() *x509.CertPool {
	pool := x509.NewCertPool()
	for root := range bundle.Roots() {
		if cert, err := x509.ParseCertificate(root.Certificate); err == nil {
			pool.AddCertWithConstraint(cert, root.Constraint)
		}
	}
	return pool
}
