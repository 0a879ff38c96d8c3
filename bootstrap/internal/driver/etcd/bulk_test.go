package etcd

import (
	"math/rand/v2"
	"slices"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
)

func TestDecodingInPlaceAgreesWithTheGeneratedCode(t *testing.T) {
	kv := &mvccpb.KeyValue{Key: []byte("key"), CreateRevision: 2, ModRevision: 1 << 40, Version: 4, Value: []byte("value"), Lease: -6}
	if n := kv.ProtoReflect().Descriptor().Fields().Len(); n != 6 {
		t.Fatalf("a KeyValue has %d fields now", n)
	}
	random, codec := rand.New(rand.NewPCG(1, 2)), inPlace{buffer: new(Buffer)}
	for _, sound := range []proto.Message{
		&etcdserverpb.RangeResponse{Kvs: []*mvccpb.KeyValue{kv, {Key: []byte("empty")}, kv}, More: true},
		&etcdserverpb.SnapshotResponse{Blob: []byte("pages")},
	} {
		whole, err := proto.Marshal(sound)
		if err != nil {
			t.Fatal(err)
		}
		got := sound.ProtoReflect().New().Interface()
		if err := codec.Unmarshal(mem.BufferSlice{mem.SliceBuffer(whole[:3]), mem.SliceBuffer(whole[3:])}, got); err != nil || !proto.Equal(got, sound) {
			t.Errorf("%v became %v: %v", sound, got, err)
		}
	}
	whole, err := proto.Marshal(kv)
	if err != nil {
		t.Fatal(err)
	}
	for range 20000 {
		data := slices.Clone(whole)
		for range 1 + random.IntN(2) {
			data[random.IntN(len(data))] = byte(random.Uint32())
		}
		data = data[:len(data)-random.IntN(2)*random.IntN(len(data))]
		var got, want mvccpb.KeyValue
		err, wantErr := DecodeKeyValue(data, &got), proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(data, &want)
		if (err == nil) != (wantErr == nil) || err == nil && !proto.Equal(&got, &want) {
			t.Fatalf("%x: %v (%v), want %v (%v)", data, &got, err, &want, wantErr)
		}
	}
}
