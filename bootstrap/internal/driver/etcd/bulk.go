package etcd

import (
	"context"
	"errors"
	"math"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
)

// This file decodes the messages that carry a whole database, in place. The generated code copies every value, and
// gRPC clears 1 MiB for each 32 KiB of a snapshot.

// Buffer holds the bytes of one response, until the next call that is given it.
type Buffer []byte

// Page reads a range into buffer. Only ctx bounds it.
func (c *Client) Page(ctx context.Context, request *etcdserverpb.RangeRequest, buffer *Buffer) (kvs []*mvccpb.KeyValue, more bool, err error) {
	resp, err := clientv3.RetryKVClient(c.Client).Range(ctx, request, buffer.use(), grpc.WaitForReady(true), grpc.MaxCallRecvMsgSize(math.MaxInt32))
	return resp.GetKvs(), resp.GetMore(), clientv3.ContextError(ctx, err)
}

func (b *Buffer) use() grpc.CallOption {
	return grpc.ForceCodecV2(inPlace{encoding.GetCodecV2(proto.Name), b})
}

// inPlace is the codec of a call that uses a Buffer. It leaves out a response's header.
type inPlace struct {
	encoding.CodecV2
	buffer *Buffer
}

func (c inPlace) Unmarshal(data mem.BufferSlice, message any) error {
	*c.buffer = slices.Grow((*c.buffer)[:0], data.Len())[:data.Len()]
	data.CopyTo(*c.buffer)
	return eachField(*c.buffer, func(f field) error {
		switch resp := message.(type) {
		case *etcdserverpb.SnapshotResponse:
			f.bytesTo(3, &resp.Blob)
		case *etcdserverpb.RangeResponse:
			if f.is(2, protowire.BytesType) {
				resp.Kvs = append(resp.Kvs, new(mvccpb.KeyValue))
				return DecodeKeyValue(f.bytes, resp.Kvs[len(resp.Kvs)-1])
			} else if f.is(3, protowire.VarintType) {
				resp.More = f.varint != 0
			}
		}
		return nil
	})
}

// DecodeKeyValue fills in an empty kv. Its key and value are parts of data.
func DecodeKeyValue(data []byte, kv *mvccpb.KeyValue) error {
	return eachField(data, func(f field) error {
		f.bytesTo(1, &kv.Key)
		f.numberTo(2, &kv.CreateRevision)
		f.numberTo(3, &kv.ModRevision)
		f.numberTo(4, &kv.Version)
		f.bytesTo(5, &kv.Value)
		f.numberTo(6, &kv.Lease)
		return nil
	})
}

// field is one of a protobuf message's.
type field struct {
	number protowire.Number
	kind   protowire.Type
	varint uint64
	bytes  []byte
}

func (f *field) is(number protowire.Number, kind protowire.Type) bool {
	return f.number == number && f.kind == kind
}

func (f *field) bytesTo(number protowire.Number, to *[]byte) {
	if f.is(number, protowire.BytesType) {
		*to = f.bytes
	}
}

func (f *field) numberTo(number protowire.Number, to *int64) {
	if f.is(number, protowire.VarintType) {
		*to = int64(f.varint)
	}
}

func eachField(data []byte, visit func(field) error) error {
	for len(data) > 0 {
		number, kind, size := protowire.ConsumeField(data)
		if size < 0 || !number.IsValid() {
			return errors.New("a protobuf message is not valid")
		}
		_, _, tag := protowire.ConsumeTag(data)
		f := field{number: number, kind: kind}
		switch kind {
		case protowire.VarintType:
			f.varint, _ = protowire.ConsumeVarint(data[tag:])
		case protowire.BytesType:
			f.bytes, _ = protowire.ConsumeBytes(data[tag:])
		}
		if err := visit(f); err != nil {
			return err
		}
		data = data[size:]
	}
	return nil
}
