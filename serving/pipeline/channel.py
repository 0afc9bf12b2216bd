"""In place of `paddle_serving_server.pipeline.channel`."""

from serving.dialects.paddle.pipeline.channel import ChannelData as ChannelData
from serving.dialects.paddle.pipeline.channel import ChannelDataErrcode as ChannelDataErrcode
from serving.dialects.paddle.pipeline.channel import ChannelDataType as ChannelDataType
from serving.dialects.paddle.pipeline.channel import CustomException as CustomException
from serving.dialects.paddle.pipeline.channel import ProductErrCode as ProductErrCode

CustomExceptionCode = ChannelDataErrcode
