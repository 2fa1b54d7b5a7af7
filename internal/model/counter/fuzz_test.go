package counter

import (
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/coordd/coordd/api"
)

func FuzzAShareAgreesWithProtobufsVarint(f *testing.F) {
	f.Add("rows", []byte{0xac, 0x02})
	f.Add("Rows", []byte{1, 0})
	f.Fuzz(func(t *testing.T, name string, encoded []byte) {
		want, n := protowire.ConsumeVarint(encoded)
		counts, other := Split([]*api.Piece{{Name: namePrefix + name, Meta: append([]byte(metaPrefix), encoded...)}})
		if n != len(encoded) || CheckName(name) != nil {
			if len(counts) != 0 || len(other) != 1 {
				t.Fatalf("it is taken for the counter %v", counts)
			}
			return
		}
		again, _ := Split([]*api.Piece{Piece(name, want)})
		if len(other) != 0 || counts[name] != want || again[name] != want {
			t.Fatalf("%d is read as %v, and comes back as %v", want, counts, again)
		}
	})
}
