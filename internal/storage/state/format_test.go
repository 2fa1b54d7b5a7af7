package state

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/coordd/coordd/api"
)

func golden(t failer, name string) []byte {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	must(t, err)
	return data
}

func readList(data []byte, end uint32) ([][]byte, error) {
	piece := &api.Piece{Name: "l", End: end, Inline: data, Meta: []byte("l")}
	return start(Config{}, 0, 1, []*api.Piece{piece}).op.List(background, "l")
}

func mapPiece(meta string, data []byte, from uint32) *api.Piece {
	return &api.Piece{Name: "m", Keyed: true, Start: from, End: testGroups, Inline: data, Meta: []byte(meta)}
}

func readMap(data []byte, from uint32) (subtask, *Map, error) {
	s := start(Config{InlineLimit: maxFileSize}, 0, 1, []*api.Piece{mapPiece("m", data, from)})
	m, err := s.op.Map(background, "m")
	return s, m, err
}

func TestVersion1StaysReadable(t *testing.T) {
	elements, err := readList(golden(t, "v1.list"), 3)
	must(t, err)
	if got := fmt.Sprintf("%q", elements); got != `["one" "" "\x00\xff"]` {
		t.Fatalf("got %s", got)
	}
	_, m, err := readMap(golden(t, "v1.map"), 0)
	must(t, err)
	wantContent(t, map[string]string{"kept": "second", "": "", "long": string(make([]byte, 200))}, m)
}

func TestVersion1IsWhatIsWritten(t *testing.T) {
	s := start(Config{InlineLimit: 1000}, 0, 1, nil)
	m := s.openMap(t)
	must(t, errors.Join(m.Put("kept", []byte("1st")), m.Put("gone", []byte("x")), m.Put("", nil),
		m.Put("long", make([]byte, 200)), m.Delete("gone"), m.Put("kept", []byte("second"))))
	pieces, _ := s.save(t, 1, s.list("one", "", "\x00\xff"))
	for i, name := range []string{"v1.list", "v1.map"} {
		if !bytes.Equal(pieces[i].Inline, golden(t, name)) {
			t.Errorf("%s is now %q", name, pieces[i].Inline)
		}
	}
}

func TestUnreadableFilesAreToldApart(t *testing.T) {
	whole := golden(t, "v1.map")
	for want, data := range map[string][]byte{
		`does not start with "CDMP"`: golden(t, "v1.list"),
		"format version 2":           []byte("CDMP\x00\x00\x00\x02"),
		"is cut short":               whole[:len(whole)-1],
	} {
		_, _, err := readMap(data, 0)
		if wantError(t, err, want); !errors.Is(err, ErrFormat) {
			t.Fatalf("%v is not ErrFormat", err)
		}
	}
	_, err := readList(golden(t, "v1.list"), 1<<32-1)
	wantError(t, err, "it ends in element 4")
}

func FuzzList(f *testing.F) {
	f.Add(golden(f, "v1.list"), uint32(3))
	f.Fuzz(func(t *testing.T, data []byte, end uint32) {
		if elements, err := readList(data, end); err == nil && len(elements) != int(end) {
			t.Fatalf("read %d of %d elements", len(elements), end)
		}
	})
}

// Whatever can be read can be changed, saved and read again.
func FuzzMap(f *testing.F) {
	f.Add(golden(f, "v1.map"), uint8(0))
	f.Add(golden(f, "v1.map"), uint8(8))
	f.Fuzz(func(t *testing.T, data []byte, from uint8) {
		s, m, err := readMap(data, uint32(from))
		if err != nil {
			return
		}
		must(t, m.Put("added", nil))
		want := map[string]string{}
		for key, value := range m.All() {
			want[key] = string(value)
		}
		pieces, _ := s.save(t, 1, nil)
		wantContent(t, want, start(Config{}, 0, 1, pieces).openMap(t))
	})
}
