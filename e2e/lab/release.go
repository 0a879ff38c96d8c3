package lab

import (
	"context"

	"example.com/bootstrap/e2e/lab/parts"
)

// UseRelease makes the product of a commit the one that the lab runs from now on. With "" it is the checkout's again.
func (l *Lab) UseRelease(commit string) {
	defer l.exclusive("product")()
	l.release, l.product = commit, parts.Product{}
}

func (l *Lab) buildProduct(ctx context.Context) (parts.Product, error) {
	if l.release != "" {
		return l.Parts.Released(ctx, l.release)
	}
	return l.Parts.Product(ctx)
}
