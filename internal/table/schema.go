// Package table gives records a schema, and turns them into columns and back. It does no I/O, and depends on no
// library for a file format, so that coordd itself can use it.
//
// A record either fits the schema whole, or is refused with a [FieldError]. No value is rounded, no field is
// dropped, and only a missing field, a JSON null or an empty cell becomes a null.
//
// Start with [Schema], and then columns.go. json.go, cells.go and scalar.go fill columns, render.go reads them
// back, packed.go sets them aside for a while, parse.go reads a schema's text, and infer.go finds a schema for records
// that have none.
package table

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// Kind is a type without its parameters. Its value is its name in a schema's text.
type Kind string

// The kinds. A Timestamp has no time zone, and a TimestampTZ is an instant. A JSON value is kept as its text.
const (
	Boolean     Kind = "boolean"
	Int32       Kind = "int32"
	Int64       Kind = "int64"
	Uint64      Kind = "uint64"
	Float       Kind = "float"
	Double      Kind = "double"
	Decimal     Kind = "decimal"
	String      Kind = "string"
	Binary      Kind = "binary"
	UUID        Kind = "uuid"
	JSON        Kind = "json"
	Date        Kind = "date"
	Time        Kind = "time"
	Timestamp   Kind = "timestamp"
	TimestampTZ Kind = "timestamptz"
	List        Kind = "list"
	Map         Kind = "map"
	Struct      Kind = "struct"
)

const (
	// MaxPrecision is the most digits that a decimal has.
	MaxPrecision = 76
	// MaxDepth is how deeply types may nest, and MaxFields how many fields a schema may have at all depths.
	MaxDepth  = 100
	MaxFields = 1 << 14
)

// Schema is the fields of a record, in order.
type Schema []Field

// Field is a named place for values of one type.
type Field struct {
	Name string
	Type
	// Required forbids null.
	Required bool
	// ID is written to a file unless it is 0. Iceberg finds columns by it. A schema's text leaves it out.
	ID int32
}

// Type says which values a field holds.
type Type struct {
	Kind Kind
	// Precision is the number of a Decimal's digits.
	Precision int
	// Scale is the number of digits after the point, of a Decimal, or of the seconds of a Time or a timestamp.
	// Those have 3, 6 or 9.
	Scale int
	// Fields are those of a Struct, the "element" of a List, or the required "key" and the "value" of a Map.
	Fields []Field
}

// ListOf returns the type of a list whose elements may be null.
func ListOf(element Type) Type {
	return Type{Kind: List, Fields: []Field{{Name: "element", Type: element}}}
}

// MapOf returns the type of a map whose values may be null.
func MapOf(key, value Type) Type {
	return Type{Kind: Map, Fields: []Field{{Name: "key", Type: key, Required: true}, {Name: "value", Type: value}}}
}

// Nested reports whether the type is made of others.
func (t Type) Nested() bool { return t.Kind == List || t.Kind == Map || t.Kind == Struct }

func (t Type) hasSeconds() bool {
	return t.Kind == Time || t.Kind == Timestamp || t.Kind == TimestampTZ
}

// String returns the text that Parse reads. Equal schemas have equal texts.
func (s Schema) String() string {
	texts := make([]string, len(s))
	for i, f := range s {
		texts[i] = quoteName(f.Name) + " " + f.typeText()
	}
	return strings.Join(texts, ", ")
}

func (f Field) typeText() string {
	if f.Required {
		return f.Type.String() + " not null"
	}
	return f.Type.String()
}

func (t Type) String() string {
	switch {
	case t.Kind == Decimal:
		return fmt.Sprintf("decimal(%d,%d)", t.Precision, t.Scale)
	case t.hasSeconds() && t.Scale != defaultSecondsScale:
		return fmt.Sprintf("%s(%d)", t.Kind, t.Scale)
	case t.Kind == List:
		return "list<" + t.Fields[0].typeText() + ">"
	case t.Kind == Map:
		return "map<" + t.Fields[0].Type.String() + ", " + t.Fields[1].typeText() + ">"
	case t.Kind == Struct:
		return "struct<" + Schema(t.Fields).String() + ">"
	}
	return string(t.Kind)
}

var plainName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

func quoteName(name string) string {
	if plainName.MatchString(name) {
		return name
	}
	return strconv.Quote(name)
}

// FieldError says which field is at fault.
type FieldError struct {
	// Path leads to the field, as in items[].price.
	Path string
	Err  error
}

func (e *FieldError) Error() string { return fmt.Sprintf("field %s: %v", e.Path, e.Err) }
func (e *FieldError) Unwrap() error { return e.Err }

// childPath returns the path of one of the fields of a type.
func childPath(path string, parent Kind, name string) string {
	switch {
	case parent == List:
		return path + "[]"
	case path == "":
		return quoteName(name)
	}
	return path + "." + quoteName(name)
}

// Check reports what makes a schema unusable. All else in this package needs a schema that passes.
func (s Schema) Check() error {
	if len(s) == 0 {
		return errors.New("a schema needs at least one field")
	}
	left := MaxFields
	return Type{Kind: Struct, Fields: s}.check("", 0, &left)
}

func (t Type) check(path string, depth int, fieldsLeft *int) error {
	if err := t.checkParameters(); err != nil {
		return &FieldError{path, err}
	}
	if *fieldsLeft -= len(t.Fields); *fieldsLeft < 0 || depth > MaxDepth {
		return fmt.Errorf("a schema may have %d fields, nested %d deep", MaxFields, MaxDepth)
	}
	seen := map[string]bool{}
	for _, f := range t.Fields {
		at := childPath(path, t.Kind, f.Name)
		if seen[f.Name] {
			return &FieldError{at, errors.New("two fields have this name")}
		}
		seen[f.Name] = true
		if err := f.check(at, depth+1, fieldsLeft); err != nil {
			return err
		}
	}
	return nil
}

func (t Type) checkParameters() error {
	switch {
	case !t.Nested() && scalars[t.Kind].add == nil:
		return fmt.Errorf("%q is not a type", t.Kind)
	case t.Kind == Decimal && (t.Precision < 1 || t.Precision > MaxPrecision || t.Scale < 0 || t.Scale > t.Precision):
		return fmt.Errorf("a decimal has 1 to %d digits, of which some follow the point", MaxPrecision)
	case t.hasSeconds() && t.Scale != 3 && t.Scale != 6 && t.Scale != 9:
		return errors.New("seconds have 3, 6 or 9 digits after the point")
	case t.Kind == Struct && len(t.Fields) == 0, t.Kind == List && len(t.Fields) != 1:
		return fmt.Errorf("a %s cannot have %d fields", t.Kind, len(t.Fields))
	case t.Kind == Map && (len(t.Fields) != 2 || !t.Fields[0].Required || t.Fields[0].Nested()):
		return errors.New("a map needs a key that is neither null nor nested, and a value")
	}
	return nil
}
