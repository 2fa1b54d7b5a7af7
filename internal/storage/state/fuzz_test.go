package state

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/coordd/coordd/api"
)

// The leader compares two timers by their bytes, and a worker by their times.
func FuzzASubtasksTimer(f *testing.F) {
	f.Add([]byte("\x80\x00\x00\x00\x00\x00\x00\x07"), []byte("\x7f\xff\xff\xff\xff\xff\xff\xfb"))
	f.Add([]byte("short"), []byte(""))
	f.Fuzz(func(t *testing.T, a, b []byte) {
		var pieces []*api.Piece
		for _, value := range [][]byte{a, b} {
			pieces = append(pieces, &api.Piece{Name: "t", End: 1, Meta: append([]byte("l@"), value...)})
		}
		s := start(Config{}, 0, 1, pieces)
		_, err := s.op.Timer("t")
		if len(a) != timeSize || len(b) != timeSize {
			if !errors.Is(err, ErrFormat) {
				t.Fatalf("%v is not ErrFormat", err)
			}
			return
		}
		must(t, err)
		saved, _ := s.save(t, 1, nil)
		if want := slices.MinFunc(
			[][]byte{a, b},
			bytes.Compare,
		); len(saved) != 1 ||
			!bytes.Equal(saved[0].Meta[2:], want) {
			t.Fatalf("got %v, want the time %x", saved, want)
		}
	})
}

// Whatever can be read as timers fires in order, each key once, also after another checkpoint.
func FuzzTimersOfKeys(f *testing.F) {
	const early, late = "\x7f\xff\xff\xff\xff\xff\xff\xfb", "\x98\xfa\xe2\x76\x93\xb4\x00\x00"
	f.Add([]byte("CDMP\x00\x00\x00\x02\x02\x08a" + late + "\x02\x08b" + late + "\x02\x08b" + early + "\x03\x00c"))
	f.Add([]byte("CDMP\x00\x00\x00\x02\x02\x01ax"))
	f.Fuzz(func(t *testing.T, data []byte) {
		s := start(Config{InlineLimit: maxFileSize}, 0, 1, []*api.Piece{mapPiece("mt", data, 0)})
		timers, err := s.op.Timers(background, "m")
		if err != nil {
			return
		}
		pieces, _ := s.save(t, 1, nil)
		again, err := start(Config{}, 0, 1, pieces).op.Timers(background, "m")
		must(t, err)
		pending, times := timers.Len(), []int64{}
		for _, more := again.Next(); more; _, more = again.Next() {
			key, at, ok := again.Take()
			if !ok {
				continue
			}
			if want, set, _ := timers.Get(key); !set || !want.Equal(at) {
				t.Fatalf("the timer of %q fires for %v, and is set to %v, %v", key, at, want, set)
			}
			must(t, timers.Cancel(key))
			times = append(times, at.UnixNano())
		}
		if len(times) != pending || !slices.IsSorted(times) {
			t.Fatalf("of %d timers, these fire: %d", pending, times)
		}
	})
}

// Whatever its meta, a piece of a union list reaches every subtask that opens it, and otherwise one passes it on.
func FuzzAUnionListsMeta(f *testing.F) {
	f.Add([]byte{5}, uint8(2))
	f.Add([]byte("\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"), uint8(0))
	list := golden(f, "v1.list")
	f.Fuzz(func(t *testing.T, meta []byte, n uint8) {
		piece := &api.Piece{Name: "u", End: 3, Inline: list, Meta: append([]byte("l*"), meta...)}
		parallelism, passedOn := 1+int(n)%testGroups, 0
		for i, pieces := range deal(parallelism, []*api.Piece{piece}) {
			saved, _ := start(Config{InlineLimit: 1000}, i, parallelism, pieces).save(t, 1, nil)
			passedOn += len(saved)
			op := start(Config{}, i, parallelism, pieces).op
			must(t, op.DeclareUnion("u"))
			if items, err := op.List(background, "u"); err != nil || len(items) != 3 {
				t.Fatalf("subtask %d of %d gets %q, %v", i, parallelism, items, err)
			}
		}
		if passedOn != 1 {
			t.Fatalf("%d of %d subtasks pass it on", passedOn, parallelism)
		}
	})
}
