package python

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coordd/coordd/connector"
)

func FuzzCutAgreesWithEncodingJSON(f *testing.F) {
	for _, seed := range []string{`[]`, `[1,"a,b",[2,{"c":"]\\"}],"\"",null]`, `["\`, `[1]]`, "La\nb", "S\x01\x00\x00\x00"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for count := range 4 {
			if records, err := cut(data, count); err == nil && len(records) != count {
				t.Fatalf("%q has %d records, and passes for %d", data, len(records), count)
			}
		}
		var want []json.RawMessage
		var tight bytes.Buffer
		if json.Unmarshal(data, &want) != nil || want == nil || json.Compact(&tight, data) != nil {
			return
		}
		_ = json.Unmarshal(tight.Bytes(), &want) // It has passed with its spaces.
		got, err := cut(tight.Bytes(), len(want))
		if err != nil ||
			!slices.EqualFunc(got, want, func(a []byte, b json.RawMessage) bool { return bytes.Equal(a, b) }) {
			t.Fatalf("%s is cut into %q, %v", &tight, got, err)
		}
	})
}

func TestAColumnIsCutIntoWhatWasAdded(t *testing.T) {
	for layout, records := range map[byte][]string{
		jsonArray: {`{"a":[1,2]}`, `","`, `null`}, lineFeeds: {"", "a", ""}, withSizes: {"", "\n", "S"},
	} {
		c := column{layout: layout}
		for _, count := range []int{3, 0, 1} {
			for _, record := range records[:count] {
				c.add([]byte(record))
			}
			got, err := cut(c.take(), count)
			if want := strings.Join(records[:count], "|"); err != nil || string(bytes.Join(got, []byte("|"))) != want {
				t.Errorf("layout %c: got %q, %v; want %s", layout, got, err, want)
			}
		}
	}
}

func FuzzMessage(f *testing.F) {
	whole := connector.Record{
		Key: []byte{}, Time: time.UnixMicro(7), Headers: []connector.Header{{Name: "a"}, {Value: []byte("b")}},
	}
	encoded := appendMessage(nil, whole)
	if got, err := parseMessage(encoded); err != nil || !reflect.DeepEqual(got, whole) {
		f.Fatalf("got %+v, %v; want %+v", got, err, whole)
	}
	f.Add(encoded)
	f.Add(encoded[:len(encoded)-1])
	f.Fuzz(func(t *testing.T, data []byte) {
		first, err := parseMessage(data)
		if err != nil || first.Time.IsZero() {
			return
		}
		if again, err := parseMessage(appendMessage(nil, first)); err != nil || !reflect.DeepEqual(first, again) {
			t.Fatalf("%+v comes back as %+v, %v", first, again, err)
		}
	})
}

func FuzzFrame(f *testing.F) {
	var seed bytes.Buffer
	if err := writeFrame(&seed, 7, request{Op: "apply"}, []byte("La"), nil); err != nil {
		f.Fatal(err)
	}
	f.Add(seed.Bytes())
	f.Add([]byte("\x00\x00\x00\x00\x01\x00\x00\x00\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, data []byte) {
		in := bytes.NewReader(data)
		read, err := readFrame(in)
		if err != nil {
			return
		}
		body := slices.Concat(read.head, slices.Concat(read.parts...))
		if start := 12 + 4*len(read.parts); !bytes.Equal(body, data[start:len(data)-in.Len()]) {
			t.Fatalf("%q is read as %+v", data, read)
		}
	})
}

func FuzzEdgeCodec(f *testing.F) {
	f.Add([]byte("\x03\"a\"[1]"))
	f.Add([]byte("\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"))
	f.Fuzz(func(t *testing.T, data []byte) {
		first, err := edgeCodec.Decode(data)
		if err != nil {
			return
		}
		encoded, _ := edgeCodec.Append(nil, first)
		if again, err := edgeCodec.Decode(encoded); err != nil || !reflect.DeepEqual(first, again) {
			t.Fatalf("%+v comes back as %+v, %v", first, again, err)
		}
	})
}

func TestAPackageOfAnotherVersionIsRefused(t *testing.T) {
	if _, err := parsePlan(
		[]byte(`{"name":7,"protocol":2}`),
	); err == nil ||
		!strings.Contains(err.Error(), "COORDD_BIN") {
		t.Fatal(err)
	}
}
