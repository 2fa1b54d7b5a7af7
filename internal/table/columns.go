package table

import (
	"encoding/json"
	"errors"
)

// Column holds the values of one field that is not nested, in the way that Parquet does. It has one entry for each
// value, and one for each null or empty list on the way to the field.
type Column struct {
	Field *Field
	Path  string
	// Def says for each entry how many of the optional fields, lists and maps on the way are there. An entry has a
	// value if that is MaxDef.
	Def []int16
	// Rep says for each entry which of the lists and maps on the way it continues, or is 0 at the start of a record.
	// It is empty if MaxRep is 0.
	Rep            []int16
	MaxDef, MaxRep int16

	// Ints holds booleans, integers, dates as days and times as fractions of a second. It also holds the digits of
	// decimals of up to 18 digits.
	Ints []int64
	// Floats holds Float and Double.
	Floats []float64
	// Data holds all other values one after the other, and Ends says where each ends. A decimal's digits are a
	// big-endian two's-complement integer of DecimalSize bytes.
	Data []byte
	Ends []int

	// records is how many records have an entry, if MaxRep is above 0.
	records int
	// nextEntry and nextValue are where rendering goes on.
	nextEntry, nextValue int
}

// Bytes returns a value from Data.
func (c *Column) Bytes(i int) []byte {
	if i == 0 {
		return c.Data[:c.Ends[0]]
	}
	return c.Data[c.Ends[i-1]:c.Ends[i]]
}

// AddBytes adds a value to Data.
func (c *Column) AddBytes(value []byte) {
	c.Data = append(withRoom(c.Data, len(value)), value...)
	c.Ends = append(c.Ends, len(c.Data))
}

// Values returns how many entries have a value.
func (c *Column) Values() int { return len(c.Ints) + len(c.Floats) + len(c.Ends) }

func (c *Column) addEntry(def, rep int16) {
	if c.Def = append(c.Def, def); c.MaxRep > 0 {
		if c.Rep = append(c.Rep, rep); rep == 0 {
			c.records++
		}
	}
}

// truncate keeps the entries of the first n records.
func (c *Column) truncate(n int) {
	entries, values := len(c.Def), c.Values()
	for c.MaxRep == 0 && entries > n || c.records > n {
		if entries--; c.Def[entries] == c.MaxDef {
			values--
		}
		if c.MaxRep > 0 && c.Rep[entries] == 0 {
			c.records--
		}
	}
	c.keep(entries, values)
}

func (c *Column) keep(entries, values int) {
	c.Def, c.Rep = c.Def[:entries], c.Rep[:min(entries, len(c.Rep))]
	c.Ints, c.Floats = c.Ints[:min(values, len(c.Ints))], c.Floats[:min(values, len(c.Floats))]
	if c.Ends = c.Ends[:min(values, len(c.Ends))]; len(c.Ends) == 0 {
		c.Data = c.Data[:0]
	} else {
		c.Data = c.Data[:c.Ends[len(c.Ends)-1]]
	}
}

// Batch is records as columns. It is for one goroutine.
type Batch struct {
	// Columns are in the order of the schema's text.
	Columns []*Column

	root    *node
	records int
	// objects counts the JSON objects that were begun, so that each has a number of its own.
	objects uint64
	json    cursor
	cells   cellReader
}

// node is a field with what is needed to fill and read its columns.
type node struct {
	*Field
	path string
	// def is the Def of a value that is there, and is empty if it is a list or a map. rep is the Rep of all but
	// the first of its elements.
	def, rep int16
	// columns are all those of the field and its parts.
	columns []*Column
	scalar  scalar

	// key is the name as JSON.
	key    []byte
	parts  []*node
	byName map[string]int
	// setIn is the number of the object that has last given the field a value.
	setIn uint64
}

// NewBatch returns an empty batch.
func NewBatch(s Schema) *Batch {
	root := newNode(&Field{Type: Type{Kind: Struct, Fields: s}, Required: true}, "", 0, 0)
	return &Batch{Columns: root.columns, root: root}
}

func newNode(f *Field, path string, def, rep int16) *node {
	if !f.Required {
		def++
	}
	n := &node{Field: f, path: path, def: def, scalar: scalars[f.Kind], byName: map[string]int{}}
	n.key, _ = json.Marshal(f.Name) // A string cannot fail.
	if f.Kind == List || f.Kind == Map {
		def, rep = def+1, rep+1
	}
	if n.rep = rep; !f.Nested() {
		n.columns = []*Column{{Field: f, Path: path, MaxDef: def, MaxRep: rep}}
	}
	for i := range f.Fields {
		part := newNode(&f.Fields[i], childPath(path, f.Kind, f.Fields[i].Name), def, rep)
		n.parts, n.columns, n.byName[part.Name] = append(n.parts, part), append(n.columns, part.columns...), i
	}
	return n
}

// Len returns how many records have been added.
func (b *Batch) Len() int { return b.records }

// Size returns about how many bytes the records take, in a time that grows with the number of columns.
func (b *Batch) Size() (size int) {
	for _, c := range b.Columns {
		size += 2*(len(c.Def)+len(c.Rep)) + 8*c.Values() + len(c.Data)
	}
	return size
}

// Reset removes all records, and keeps their memory.
func (b *Batch) Reset() {
	for _, c := range b.Columns {
		c.keep(0, 0)
		c.records, c.nextEntry, c.nextValue = 0, 0, 0
	}
	b.records = 0
}

// settle counts a record that was added, or takes back all of one that was refused.
func (b *Batch) settle(err error) error {
	if err == nil {
		b.records++
		return nil
	}
	for _, c := range b.Columns {
		c.truncate(b.records)
	}
	return err
}

// ErrUnknownField is the cause of a FieldError for a field that the schema lacks.
var ErrUnknownField = errors.New("the schema has no such field")

func (n *node) fail(err error) error {
	if err == nil || n.path == "" {
		return err
	}
	return &FieldError{n.path, err}
}

func (n *node) addNull(rep int16) error {
	if n.Required {
		return n.fail(errors.New("it is missing or null, and the schema says not null"))
	}
	n.addEntries(n.def-1, rep)
	return nil
}

func (n *node) addEntries(def, rep int16) {
	for _, c := range n.columns {
		c.addEntry(def, rep)
	}
}

// addText adds a value that is not nested.
func (n *node) addText(text []byte, rep int16) error {
	c := n.columns[0]
	if err := n.scalar.add(c, text); err != nil {
		return n.refuse(text, err)
	}
	c.addEntry(n.def, rep)
	return nil
}
