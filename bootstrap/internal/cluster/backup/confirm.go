package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"golang.org/x/sync/errgroup"

	"example.com/bootstrap/bootstrap/internal/driver/etcd"
)

// A snapshot file is compared with what the members serve at its revision. etcd's own hash would not do: it depends on
// how far each member has compacted and on etcd's version, it holds up writes while it is computed, and 3.2 has none.

const (
	// pageBytes is about how much one read takes from a member, and pageKeys the most keys.
	pageBytes, pageKeys = 2 << 20, 10_000
	// samplesPerPage keeps the pages' sizes close to that.
	samplesPerPage = 8
	// readers lets a member prepare one page while another is on its way.
	readers = 2
	pageFor = time.Minute
)

var errDiffers = errors.New("it does not hold the data that a majority of the members agree on")

// keyDigest sums up keys in any order.
type keyDigest struct {
	seed maphash.Seed
	sum  uint64
	// samples are keys from which the ends of the pages are chosen. etcd walks all of a range even for a part of it,
	// so reading on from each page's end would take quadratic time.
	samples []string
}

func newKeyDigest() *keyDigest { return &keyDigest{seed: maphash.MakeSeed()} }

func (d *keyDigest) hash(kv *mvccpb.KeyValue) uint64 {
	return maphash.Comparable(d.seed, [6]uint64{maphash.Bytes(d.seed, kv.Key), maphash.Bytes(d.seed, kv.Value),
		uint64(kv.CreateRevision), uint64(kv.ModRevision), uint64(kv.Version), uint64(kv.Lease)})
}

func (d *keyDigest) add(kv *mvccpb.KeyValue) {
	d.sum += d.hash(kv)
	// Chance spreads the samples by size, without all the keys in memory.
	const perKey, step = 256, pageBytes / samplesPerPage
	for range (perKey + len(kv.Key) + len(kv.Value) + rand.IntN(step)) / step {
		d.samples = append(d.samples, string(kv.Key))
	}
}

// To etcd edge is the first key, and as a range's end it means no end.
const edge = "\x00"

// bounds divides all keys into pages, each from one bound to the next.
func (d *keyDigest) bounds() []string {
	bounds := []string{edge}
	for i, key := range slices.Sorted(slices.Values(d.samples)) {
		if (i+1)%samplesPerPage == 0 && key != bounds[len(bounds)-1] {
			bounds = append(bounds, key)
		}
	}
	return append(bounds, edge)
}

// sumAt is the sum of what the client's one member serves at a revision.
func (d *keyDigest) sumAt(ctx context.Context, c *etcd.Client, revision int64) (uint64, error) {
	var sum atomic.Uint64
	bounds := d.bounds()
	group, ctx := errgroup.WithContext(ctx)
	for reader := range readers {
		group.Go(func() error {
			var buffer etcd.Buffer
			for i := reader; i+1 < len(bounds); i += readers {
				request := &etcdserverpb.RangeRequest{Key: []byte(bounds[i]), RangeEnd: []byte(bounds[i+1]), Revision: revision, Limit: pageKeys}
				part, err := d.sumOf(ctx, c, request, &buffer)
				if err != nil {
					return err
				}
				sum.Add(part)
			}
			return nil
		})
	}
	err := group.Wait()
	return sum.Load(), err
}

// sumOf is the sum of one range.
func (d *keyDigest) sumOf(ctx context.Context, c *etcd.Client, request *etcdserverpb.RangeRequest, buffer *etcd.Buffer) (sum uint64, err error) {
	for {
		bound, cancel := context.WithTimeout(ctx, pageFor)
		kvs, more, err := c.Page(bound, request, buffer)
		if cancel(); err != nil {
			return 0, err
		}
		for _, kv := range kvs {
			sum += d.hash(kv)
		}
		if !more || len(kvs) == 0 {
			return sum, nil
		}
		// A member with a damaged key could otherwise send this back, for ever.
		next := slices.Concat(kvs[len(kvs)-1].Key, []byte(edge))
		if bytes.Compare(next, request.Key) <= 0 {
			return 0, errDiffers
		}
		request.Key = next
	}
}

// confirm returns nil as soon as a majority serve these keys at the revision.
func (v voters) confirm(ctx context.Context, keys *keyDigest, revision int64) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answers := make(chan error, len(v.endpoints))
	for _, endpoint := range v.endpoints {
		go func() {
			answers <- etcd.Do(ctx, v.tls, endpoint, func(ctx context.Context, c *etcd.Client) error {
				sum, err := keys.sumAt(ctx, c, revision)
				if err == nil && sum != keys.sum || errors.Is(err, rpctypes.ErrFutureRev) {
					return errDiffers
				}
				return err
			})
		}()
	}
	var (
		same, other int
		compacted   bool
		failures    []string
	)
	for range v.endpoints {
		switch err := <-answers; {
		case err == nil:
			if same++; same == v.majority {
				return nil
			}
		case errors.Is(err, errDiffers):
			other++
		default:
			compacted, failures = compacted || errors.Is(err, rpctypes.ErrCompacted), append(failures, err.Error())
		}
	}
	switch {
	case compacted:
		return fmt.Errorf("compare it with the members at revision %d: %w", revision, rpctypes.ErrCompacted)
	case other > 0:
		return fmt.Errorf("%w (at revision %d, %d of them have its data and %d other data)", errDiffers, revision, same, other)
	}
	return fmt.Errorf("only %d etcd members confirmed its data, and it needs %d (%s)", same, v.majority, strings.Join(failures, "; "))
}
