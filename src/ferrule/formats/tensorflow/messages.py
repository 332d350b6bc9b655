"""The parts of TensorFlow's protobuf messages that inference needs.

They live on a private descriptor pool, so they never clash with an installed TensorFlow. A map is
declared as the list of entries that it is on the wire. Fields that are left out are skipped.
"""

from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.message import DecodeError

from ferrule.errors import FerruleError

Message: TypeAlias = Any

# A type's place here is its number. The same type as a reference to a variable is 100 more.
TYPE_NAMES = (  # noqa: SIM905
    "invalid float double int32 uint8 int16 int8 string complex64 int64 bool qint8 quint8 qint32 "
    "bfloat16 qint16 quint16 uint16 complex128 half resource variant uint32 uint64 float8_e5m2 "
    "float8_e4m3fn float8_e4m3fnuz float8_e4m3b11fnuz float8_e5m2fnuz int4 uint4 int2 uint2"
).split()

# Each field is "number name type", with * after the type of a repeated one.
_SCHEMA = {
    "Dim": "1 size int64, 2 name string",
    "Shape": "2 dim Dim*, 3 unknown_rank bool",
    "Tensor": "1 dtype DataType, 2 tensor_shape Shape, 4 tensor_content bytes, 5 float_val float*, "
    "6 double_val double*, 7 int_val int32*, 8 string_val bytes*, 9 scomplex_val float*, "
    "10 int64_val int64*, 11 bool_val bool*, 12 dcomplex_val double*, 13 half_val int32*, "
    "16 uint32_val uint32*, 17 uint64_val uint64*",
    "List": "2 s bytes*, 3 i int64*, 4 f float*, 5 b bool*, 6 type DataType*, 7 shape Shape*, "
    "8 tensor Tensor*, 9 func FunctionName*",
    "Attribute": "1 list List, 2 s bytes, 3 i int64, 4 f float, 5 b bool, 6 type DataType, "
    "7 shape Shape, 8 tensor Tensor, 9 placeholder string, 10 func FunctionName",
    "AttributeEntry": "1 key string, 2 value Attribute",
    "TextEntry": "1 key string, 2 value string",
    "FunctionName": "1 name string, 2 attr AttributeEntry*",
    "Node": "1 name string, 2 op string, 3 input string*, 5 attr AttributeEntry*",
    "Argument": "1 name string, 3 type DataType",
    "FunctionHeader": "1 name string, 2 input_arg Argument*, 3 output_arg Argument*",
    "Function": "1 signature FunctionHeader, 3 node_def Node*, 4 ret TextEntry*, "
    "6 control_ret TextEntry*",
    "Library": "1 function Function*",
    "Versions": "1 producer int32",
    "GraphDef": "1 node Node*, 2 library Library, 4 versions Versions",
    "TensorName": "1 name string, 2 dtype DataType, 3 tensor_shape Shape",
    "TensorEntry": "1 key string, 2 value TensorName",
    "Signature": "1 inputs TensorEntry*, 2 outputs TensorEntry*",
    "SignatureEntry": "1 key string, 2 value Signature",
    "MetaInfo": "4 tags string*",
    "Saver": "3 restore_op_name string",
    "MetaGraph": "1 meta_info_def MetaInfo, 2 graph_def GraphDef, 3 saver_def Saver, "
    "5 signature_def SignatureEntry*",
    "SavedModel": "1 saved_model_schema_version int64, 2 meta_graphs MetaGraph*",
    "BundleHeader": "1 num_shards int32, 2 endianness int32",
    "BundleEntry": "1 dtype DataType, 2 shape Shape, 3 shard_id int32, 4 offset int64, "
    "5 size int64, 6 crc32c fixed32, 7 slices bytes*",
}


def _declare() -> Any:
    field_type: Any = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="tensorflow.proto", syntax="proto3")
    types = file.enum_type.add(name="DataType")
    for number, name in enumerate(TYPE_NAMES):
        types.value.add(name=f"DT_{name.upper()}", number=number)
        types.value.add(name=f"DT_{name.upper()}_REF", number=number + 100)
    for title, fields in _SCHEMA.items():
        message = file.message_type.add(name=title)
        for place, name, kind in map(str.split, fields.split(",")):
            label = field_type.LABEL_REPEATED if "*" in kind else field_type.LABEL_OPTIONAL
            field = message.field.add(name=name, number=int(place), label=label)
            if (kind := kind.rstrip("*")).islower():
                field.type = getattr(field_type, f"TYPE_{kind.upper()}")
            else:
                field.type_name = f".{kind}"
                field.type = field_type.TYPE_MESSAGE if kind in _SCHEMA else field_type.TYPE_ENUM
            if title == "Attribute":
                field.oneof_index = 0
        if title == "Attribute":
            message.oneof_decl.add(name="value")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


_POOL = _declare()


def new(title: str) -> Message:
    """An empty message of one of the types above."""
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(title))()


def as_dict(entries: Any) -> dict[str, Any]:
    return {entry.key: entry.value for entry in entries}


def parse(title: str, data: bytes, complaint: str) -> Message:
    message = new(title)
    try:
        message.ParseFromString(data)
    except DecodeError as error:
        raise FerruleError(complaint) from error
    return message


def parse_text(title: str, data: bytes, complaint: str) -> Message:
    try:
        return text_format.Parse(data.decode("utf-8-sig"), new(title), allow_unknown_field=True)
    except (text_format.ParseError, ValueError, RecursionError) as error:
        raise FerruleError(f"{complaint}: {str(error)[:200]}") from error
