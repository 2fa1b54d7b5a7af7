package splitstate

import (
	"bytes"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
)

func FuzzAnItemIsRefusedOrSurvivesEncoding(f *testing.F) {
	item, _ := Encode(&api.Split{Id: []byte("a"), Data: []byte{0}, Endless: true}, []byte("position"))
	f.Add(item)
	f.Add([]byte("\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"))
	f.Fuzz(func(t *testing.T, item []byte) {
		split, position, err := Decode(item)
		if err != nil {
			return
		}
		encoded, err := Encode(split, position)
		if err != nil {
			t.Fatal(err)
		}
		again, at, err := Decode(encoded)
		if err != nil || !proto.Equal(again, split) || !bytes.Equal(at, position) || !bytes.HasSuffix(item, position) {
			t.Fatalf("%v at %q became %v at %q, %v", split, position, again, at, err)
		}
	})
}
